---
- name: Find Slurm's release
  ansible.builtin.command:
    argv: "{{ slurm_query[family] + named.client[:1] }}"
  register: slurm_version
  check_mode: false
  changed_when: false
  failed_when: slurm_version.rc != 0 and not ansible_check_mode

- name: Check that Slurm is new enough
  ansible.builtin.assert:
    that: slurm_release is version('22.05', '>=')
    fail_msg: It has Slurm {{ slurm_release }}. Remove that, and name a repository with 22.05 or later in choices.yaml.
    quiet: true

- name: Make Slurm's folders
  ansible.builtin.file:
    path: "{{ item.path }}"
    state: directory
    owner: "{{ item.owner }}"
    group: "{{ item.owner }}"
    mode: "{{ item.mode }}"
  loop: "{{ slurm_folders | selectattr('wanted') | list }}"

- name: Begin Moorage's file of partitions
  ansible.builtin.copy:
    dest: "{{ cluster.partitions_file }}"
    content: "# Moorage writes its partitions here, on the controller.\n"  # Slurm complains of an empty file
    force: false
    owner: moorage
    mode: "0644"

- name: Install Moorage's programs
  ansible.builtin.copy:
    dest: "{{ item.dest }}"
    src: "{{ item.src }}"
    owner: root
    group: root
    mode: "{{ item.mode }}"
  loop: "{{ host.programs }}"

- name: Configure Slurm
  ansible.builtin.copy:
    dest: /etc/slurm/{{ item }}
    content: "{{ slurm_files[item] }}"
    owner: root
    mode: "0644"
  loop: "{{ slurm_files | sort }}"
  register: slurm_written
