---
- name: Read Moorage's partitions
  ansible.builtin.slurp:
    src: "{{ cluster.partitions_file }}"
  register: controller_read
  failed_when: controller_read is failed and not ansible_check_mode

- name: Take the nodes that have left out of them
  when: controller_kept != controller_partitions
  block:
    # While it answers, the site worker would put them back.
    - name: Stop slurmctld
      ansible.builtin.service:
        name: slurmctld
        state: stopped

    - name: Take removed nodes out of the partitions
      ansible.builtin.copy:
        dest: "{{ cluster.partitions_file }}"
        content: "{{ controller_kept }}"
        owner: moorage
        mode: "0644"

- name: Start slurmctld
  ansible.builtin.include_role:
    name: daemon
  vars:
    daemon_name: slurmctld
    daemon_watched: "{{ slurm_paths }}"
    daemon_touched: "{{ slurm_written is changed }}"
    daemon_ready: scontrol show config
    daemon_complaint: tail -n 8 /var/log/slurm/slurmctld.log
