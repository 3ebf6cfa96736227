---
- name: Make the groups
  ansible.builtin.group:
    name: "{{ item.name }}"
    gid: "{{ item.uid }}"
  loop: "{{ [{'name': 'moorage-users', 'uid': cluster.ids.users}] + base_accounts + cluster.users }}"

- name: Make the accounts
  ansible.builtin.user:
    name: "{{ item.name }}"
    uid: "{{ item.uid }}"
    group: "{{ item.name }}"
    groups: "{{ omit if 'home' in item else 'moorage-users' }}"
    append: "{{ 'home' not in item }}"
    home: "{{ item.home | default(omit) }}"
    create_home: "{{ item.name != 'slurm' }}"
    shell: "{{ item.shell | default('/bin/bash') }}"
    password: "*"  # none can match it; with the usual "!", an sshd without PAM refuses keys too
    update_password: on_create
    umask: "077"
  loop: "{{ base_accounts + cluster.users }}"
  register: base_account
  changed_when: base_account is changed or base_group_absent
  failed_when: base_account is failed and not base_group_absent
