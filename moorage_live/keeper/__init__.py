"""All of a live move that needs root. It is installed by itself, as /usr/local/sbin/moorage-live.

The keeper is process 1 of a new PID namespace. It starts the program there, as its caller, and runs CRIU
there too. It takes no process id, so it can't be pointed at anything else. It restores only images that a
keeper has signed for the same user. Whatever the user could do alone is left to the job's supervisor.
"""
