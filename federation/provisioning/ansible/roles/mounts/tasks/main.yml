---
- name: Install Ceph's settings and keys
  ansible.builtin.copy:
    src: "{{ cluster.folder }}/ceph/"
    dest: /etc/ceph/
    mode: "0600"
    directory_mode: "0755"
  when: "'cephfs' in mount_kinds and (cluster.folder ~ '/ceph') is directory"

- name: List the mounts in /etc/fstab
  ansible.builtin.blockinfile:
    path: /etc/fstab
    marker: "# {mark} Moorage"
    block: "{{ host.mounts | map('fstab_line') | join(mounts_newline) }}"
  vars:
    mounts_newline: "\n"
  when: not contained

- name: Mount the file systems
  ansible.builtin.command:
    argv: [sh, -c, "{{ lookup('ansible.builtin.template', 'mount.sh.j2') }}", sh, "{{ item.path }}"]
  loop: "{{ host.mounts }}"
  register: mounts_mounted
  check_mode: false
  changed_when: mounts_mounted.stdout != ''
