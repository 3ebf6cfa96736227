---
- name: Start munge
  ansible.builtin.include_role:
    name: daemon
  vars:
    daemon_name: munge
    daemon_files:
      - {dest: /etc/munge/munge.key, src: "{{ cluster.folder }}/munge.key", owner: munge, mode: "0400"}
    daemon_ready: munge -n | unmunge
