---
- name: Allow live moves
  when: cluster.live
  block:
    - name: Install the helper of live moves
      ansible.builtin.copy:
        dest: "{{ cluster.live_files.helper }}"
        src: "{{ cluster.live_files.helper_source }}"
        owner: root
        group: root
        mode: "0755"

    - name: Give it the key that the clusters share
      ansible.builtin.copy:
        dest: "{{ cluster.live_files.key }}"
        src: "{{ cluster.live_files.key_source }}"
        owner: root
        group: root
        mode: "0600"

    - name: Install what carries the state of its GPUs
      ansible.builtin.copy:
        dest: "{{ item.folder }}/"
        src: "{{ item.source }}"
        owner: root
        group: root
        mode: "0755"
        directory_mode: "0755"
      loop: "{{ cluster.live_files.gpu_parts }}"
      when: item.vendor == host.gpu_vendor

    - name: Let jobs call it
      ansible.builtin.copy:
        dest: /etc/sudoers.d/moorage-live
        content: "# Written by Moorage.\n{{ cluster.live_files.rule }}"
        owner: root
        group: root
        mode: "0440"
        validate: /usr/sbin/visudo -cf %s

- name: Take away what allowed live moves
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: [/etc/sudoers.d/moorage-live, "{{ cluster.live_files.key }}", "{{ cluster.live_files.helper }}"]
  when: not cluster.live
