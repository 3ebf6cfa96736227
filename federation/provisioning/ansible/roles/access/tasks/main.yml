---
- name: Make the folder of Moorage's SSH keys
  ansible.builtin.file:
    path: "{{ moorage_home }}/.ssh"
    state: directory
    owner: moorage
    group: moorage
    mode: "0700"

- name: Let Moorage log in
  ansible.builtin.copy:
    dest: "{{ moorage_home }}/.ssh/authorized_keys"
    content: "{{ access_authorized }}"
    owner: moorage
    mode: "0600"

- name: Give Moorage what it needs on the controller
  ansible.builtin.include_tasks: controller.yml
  when: is_controller
