---
- name: Check that the controller is ready
  ansible.builtin.assert:
    that: ansible_check_mode or cluster.controller in ansible_play_hosts
    fail_msg: Put right what failed on {{ cluster.controller }}, then deploy again.
    quiet: true

# Accounts that Moorage makes later exist only on the controller. Debian's own Slurm lacks this module.
- name: Let jobs learn their accounts from Slurm
  ansible.builtin.replace:
    path: /etc/nsswitch.conf
    regexp: '^(passwd|group):([ \t]+)(?![ \t]|.*\bslurm\b)'
    replace: '\1:\2slurm '
  when: family == 'dnf' or choices.slurm_packages == 'schedmd'

- name: Give the guard its way to Kubernetes
  ansible.builtin.copy:
    dest: /etc/moorage/guard.json
    src: "{{ cluster.folder }}/guard.json"
    owner: root
    mode: "0600"
  when: cluster.kubernetes

- name: Start D-Bus
  ansible.builtin.service:
    name: dbus
    state: started
  when: needs.bus and not ansible_check_mode

- name: Start slurmd
  ansible.builtin.include_role:
    name: daemon
  vars:
    daemon_name: slurmd
    daemon_watched: "{{ slurm_paths }}"
    daemon_touched: "{{ slurm_written is changed }}"
    # To Slurm, a cloud host is off until power saving has asked for it.
    daemon_ready: "{{ 'scontrol show slurmd' if host.cloud else compute_registered }}"
    daemon_complaint: "{{ compute_complaint }}"
