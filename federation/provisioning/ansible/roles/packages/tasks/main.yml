---
# Takes packages_wanted and packages_title. It asks dpkg or rpm itself, because a plan must work on a host that
# has no lists of packages yet, and Ansible's dnf module can't run on RHEL 8's newer Pythons.
- name: Look for {{ packages_title }}
  ansible.builtin.command:
    argv: "{{ ['sh', '-c', 'for p; do ' ~ packages_query[family] ~ ' || echo \"$p\"; done', 'sh'] + packages_wanted }}"
  register: packages_missing
  check_mode: false
  changed_when: false

- name: Install {{ packages_title }}
  ansible.builtin.debug:
    msg: "{{ packages_missing.stdout_lines | join(', ') }}"
  when: ansible_check_mode and packages_missing.stdout != ''
  changed_when: true

- name: Install what is missing
  when: not ansible_check_mode and packages_missing.stdout != ''
  block:
    - name: Finish an installation that was cut short
      ansible.builtin.command:
        argv: [sh, -c, '[ -z "$(ls /var/lib/dpkg/updates)" ] || DEBIAN_FRONTEND=noninteractive dpkg --configure -a']
      register: packages_finished
      when: family == 'apt'
      changed_when: packages_finished.stdout != ''

    - name: With apt, install {{ packages_title }}
      ansible.builtin.apt:
        name: "{{ packages_missing.stdout_lines }}"
        update_cache: true
        install_recommends: false
        lock_timeout: 300
        policy_rc_d: 101  # nothing starts before it is configured
      when: family == 'apt'

    - name: With dnf, install {{ packages_title }}
      ansible.builtin.command:
        argv: "{{ ['dnf', '-qy', 'install'] + packages_dnf_options + packages_missing.stdout_lines }}"
      when: family == 'dnf'
      changed_when: true
