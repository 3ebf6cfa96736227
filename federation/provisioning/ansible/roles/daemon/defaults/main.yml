---
daemon_files: []  # each has dest, and content or src, and may have owner and mode
daemon_watched: []  # other files that it reads
daemon_touched: false  # whether this run changed one of those
daemon_on_change: restarted
daemon_ready: "true"  # a shell command
daemon_complaint: "true"  # one that says why it isn't
