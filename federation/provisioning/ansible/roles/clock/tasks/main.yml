---
- name: Keep the time
  ansible.builtin.include_role:
    name: daemon
  vars:
    daemon_name: "{{ 'chrony' if family == 'apt' else 'chronyd' }}"
    # With no servers in the inventory, the distribution's stay.
    daemon_files: "{{ [clock_file] if cluster.time_servers else [] }}"
    daemon_ready: chronyc tracking
