---
- name: Trust the site's repositories
  ansible.builtin.copy:
    dest: /etc/moorage/{{ item.name }}.asc
    content: "{{ item.key }}"
    mode: "0644"
  loop: "{{ base_repositories }}"

- name: Add the site's repositories
  ansible.builtin.copy:
    content: "{{ lookup('ansible.builtin.template', family ~ '-repositories.j2') }}"
    dest: "{{ '/etc/apt/sources.list.d/moorage.sources' if family == 'apt' else '/etc/yum.repos.d/moorage.repo' }}"
    mode: "0644"

# RHEL itself has no such package, so there EPEL is one of the site's repositories.
- name: Add EPEL
  ansible.builtin.include_role:
    name: packages
  vars:
    packages_title: EPEL
    packages_wanted: [epel-release]
  when: found.id in ['rocky', 'almalinux'] and 'epel' not in base_repositories | map(attribute='name')
