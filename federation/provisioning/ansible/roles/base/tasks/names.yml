---
- name: Name the host
  ansible.builtin.hostname:
    name: "{{ inventory_hostname }}"
  when: inventory_hostname not in [found.name, found.name.split('.')[0]]

- name: Keep its name from resolving to the loopback
  ansible.builtin.lineinfile:
    path: /etc/hosts
    regexp: '^127\.0\.1\.1\s'
    state: absent
    unsafe_writes: "{{ contained }}"  # there the file may be a mount
  when: inventory_hostname in base_listed | map(attribute='name')

- name: List the cluster in /etc/hosts
  ansible.builtin.blockinfile:
    path: /etc/hosts
    marker: "# {mark} Moorage"
    block: "{{ lookup('ansible.builtin.template', 'hosts.j2') }}"
    unsafe_writes: "{{ contained }}"
