---
- name: Give Moorage its key to the nodes
  ansible.builtin.copy:
    dest: "{{ moorage_home }}/.ssh/id_ed25519"
    src: "{{ cluster.folder }}/nodes_ed25519"
    owner: moorage
    mode: "0600"

- name: Pin the nodes' keys
  ansible.builtin.copy:
    dest: "{{ moorage_home }}/.ssh/known_hosts"
    content: "{{ access_known_hosts }}"
    owner: moorage
    mode: "0600"

- name: Write the rules for accounts and folders
  ansible.builtin.copy:
    dest: "{{ cluster.rules_file }}"
    content: "{{ cluster.rules | to_nice_json }}\n"
    owner: root
    mode: "0644"
  when: cluster.rules != {}

- name: Write Moorage's sudo rule
  ansible.builtin.copy:
    dest: /etc/sudoers.d/moorage
    content: "{{ access_sudoers }}"
    owner: root
    group: root
    mode: "0440"
    validate: /usr/sbin/visudo -cf %s

- name: Make the folder of workloads
  ansible.builtin.file:
    path: "{{ item.path }}"
    state: directory
    owner: root
    mode: "{{ item.mode }}"
  loop:
    - {path: "{{ cluster.work_root | dirname }}", mode: "0755"}
    - {path: "{{ cluster.work_root }}", mode: "1733"}

- name: Check Moorage's rights in Slurm
  ansible.builtin.command:
    argv: [sh, -c, sacctmgr -nP list user moorage withassoc format=AdminLevel cluster="$0", "{{ cluster.name }}"]
  register: access_level
  check_mode: false
  changed_when: ansible_check_mode and 'Administrator' not in access_level.stdout
  failed_when: false

- name: Make Moorage an administrator of Slurm
  ansible.builtin.command:
    argv:
      - sh
      - -c
      - >-
        sacctmgr -i add user moorage account=root cluster="$0" adminlevel=Administrator ||
        sacctmgr -i modify user moorage set adminlevel=Administrator
      - "{{ cluster.name }}"
  when: "'Administrator' not in access_level.stdout"
  changed_when: true
