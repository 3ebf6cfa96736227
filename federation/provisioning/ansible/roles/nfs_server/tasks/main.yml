---
- name: Make the exported folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: u+rwx,go+x
  loop: [/etc/exports.d, "{{ cluster.shared }}"]

# Debian's server looks a user's groups up itself, and only the controller knows them all.
- name: Take users' groups from the clients
  ansible.builtin.lineinfile:
    path: /etc/nfs.conf
    regexp: ^manage-gids=
    line: manage-gids=n
    insertafter: ^\[mountd\]
  when: family == 'apt' and not is_controller and not ansible_check_mode

- name: Export the shared folder
  ansible.builtin.include_role:
    name: daemon
  vars:
    daemon_name: nfs-server
    daemon_on_change: reloaded
    daemon_files:
      - dest: /etc/exports.d/moorage.exports
        content: "{{ nfs_server_exports }}"
