---
# The host keeps a digest of the files that a daemon last started with. So a run that fails between writing
# them and restarting it leaves the restart to the next run.
- name: Configure {{ daemon_name }}
  ansible.builtin.copy:
    dest: "{{ item.dest }}"
    content: "{{ item.content | default(omit) }}"
    src: "{{ item.src | default(omit) }}"
    owner: "{{ item.owner | default('root') }}"
    group: "{{ item.owner | default('root') }}"
    mode: "{{ item.mode | default('0644') }}"
  loop: "{{ daemon_files }}"
  register: daemon_written
  no_log: "{{ daemon_secret }}"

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
