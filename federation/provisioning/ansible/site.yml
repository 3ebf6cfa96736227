---
# No role uses handlers, since a failed run would forget them. The daemon role keeps that on the host.
- name: Look at the hosts
  hosts: members
  gather_facts: false
  roles:
    - survey

- name: Take out the hosts that have left
  hosts: removed
  gather_facts: false
  roles:
    - leave

- name: Prepare each host
  hosts: surveyed
  gather_facts: false
  roles:
    - role: base
    - role: clock
      when: not contained
    - role: fabric
      when: cluster.fabric != ''
    - role: gpus
      when: host.gpu_vendor != ''
    - role: nfs_server
      when: is_storage and not contained
    - role: mounts
    - role: munge
      when: has_slurm
    - role: containers
      when: has_slurm and cluster.containers
    - role: slurm
      when: has_slurm
    - role: database
      when: is_controller
    - role: controller
      when: is_controller
    - role: access
      when: has_slurm
    - role: live
      when: is_compute
    - role: compute
      when: is_compute
