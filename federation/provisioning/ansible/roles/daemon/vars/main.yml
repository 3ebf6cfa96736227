---
daemon_paths: "{{ daemon_files | map(attribute='dest') | list + daemon_watched }}"
daemon_digest: cat /dev/null {{ daemon_paths | map('quote') | join(' ') }} | sha256sum
daemon_stamp: "{{ stamps }}/{{ daemon_name }}"
daemon_stale: "{{ daemon_compared.stdout != 'same' or daemon_written is changed or daemon_touched }}"
daemon_absent: "{{ ansible_check_mode and 'Could not find the requested service' in daemon_state.msg | default('') }}"
