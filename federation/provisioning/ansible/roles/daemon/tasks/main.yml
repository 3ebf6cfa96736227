---
# The host keeps a digest of the files that a daemon last started with. So a run that fails between writing
# them and restarting it leaves the restart to the next run.
- name: Configure {{ daemon_name }}
  ansible.builtin.copy:
    dest: "{{ item }}"
    content: "{{ daemon_file.content | default(omit) }}"
    src: "{{ daemon_file.src | default(omit) }}"
    owner: "{{ daemon_file.owner | default('root') }}"
    group: "{{ daemon_file.owner | default('root') }}"
    mode: "{{ daemon_file.mode | default('0644') }}"
  loop: "{{ daemon_files | map(attribute='dest') | list }}"  # a result repeats its item, so that is no secret
  vars:
    daemon_file: "{{ daemon_files | selectattr('dest', 'eq', item) | first }}"
  register: daemon_written

- name: Compare the files with those read by {{ daemon_name }}
  ansible.builtin.command:
    argv: [sh, -c, '[ "$({{ daemon_digest }})" != "$(cat {{ daemon_stamp }})" ] || echo same']
  register: daemon_compared
  check_mode: false
  changed_when: false

- name: Start {{ daemon_name }}
  ansible.builtin.service:
    name: "{{ daemon_name }}"
    state: "{{ daemon_on_change if daemon_stale else 'started' }}"
    enabled: true
  register: daemon_state
  changed_when: daemon_state is changed or daemon_absent
  failed_when: daemon_state is failed and not daemon_absent

- name: Wait for {{ daemon_name }}
  ansible.builtin.command:
    argv: [sh, -c, "{{ lookup('ansible.builtin.template', 'wait.sh.j2') }}"]
  when: not ansible_check_mode
  changed_when: false
