---
- name: Name the host
  ansible.builtin.hostname:
    name: "{{ inventory_hostname }}"
  when: inventory_hostname not in [found.name, found.name.split('.')[0]]

# Some clouds' images write both again at every boot.
- name: Keep cloud-init from the host's name and /etc/hosts
  ansible.builtin.copy:
    dest: /etc/cloud/cloud.cfg.d/99-moorage.cfg
    content: "preserve_hostname: true\nmanage_etc_hosts: false\n"
    mode: "0644"
  when: found.cloud_init == 'yes'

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
