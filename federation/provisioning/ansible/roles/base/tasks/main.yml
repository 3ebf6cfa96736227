---
- name: Make Moorage's folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    owner: root
    mode: "0755"
  loop: [/etc/moorage, /var/lib/moorage, /usr/local/libexec]

- name: Mark the host as this cluster's
  ansible.builtin.copy:
    dest: /etc/moorage/cluster
    content: "{{ cluster.name }}\n"
    mode: "0644"
  # A renamed host has just left under its old name, and lost the mark that the survey saw.
  when: found.cluster != cluster.name or groups.removed | default([]) != []

- name: Retire a host that no longer computes
  when: found.computed == 'yes' and not is_compute
  block:
    - name: Stop slurmd
      ansible.builtin.service:
        name: slurmd
        state: stopped
        enabled: false

    - name: Forget that slurmd ran
      ansible.builtin.file:
        path: "{{ stamps }}/slurmd"
        state: absent

- name: Set up names
  ansible.builtin.import_tasks: names.yml

# Before the packages, which would give Slurm another uid on each host.
- name: Set up accounts
  ansible.builtin.import_tasks: accounts.yml

- name: Set up repositories
  ansible.builtin.import_tasks: repositories.yml

- name: Install packages
  ansible.builtin.include_role:
    name: packages
  vars:
    packages_title: the host's packages
    packages_wanted: "{{ wanted_packages }}"

- name: Open the firewall
  ansible.builtin.include_tasks: firewall.yml
  when: not contained and 'yes' in [found.firewalld, found.ufw]
