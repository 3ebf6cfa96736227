---
# srun listens on any port, so the cluster's hosts trust each other on all of them.
- name: Open firewalld to the cluster
  ansible.builtin.include_role:
    name: daemon
  vars:
    daemon_name: firewalld
    daemon_on_change: reloaded
    daemon_files:
      - dest: /etc/firewalld/zones/moorage.xml
        content: "{{ base_zone }}"
  when: found.firewalld == 'yes'

- name: Open ufw to the cluster
  ansible.builtin.command:
    argv: [sh, -c, "{{ lookup('ansible.builtin.template', 'ufw.sh.j2') }}"]
  register: base_ufw
  when: found.ufw == 'yes'
  check_mode: false
  changed_when: base_ufw.stdout != ''
