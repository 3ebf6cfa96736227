---
survey_oldest: {ubuntu: 22, debian: 12, rhel: 8, rocky: 8, almalinux: 8}
survey_old_python: "{{ family == 'dnf' and major | int == 8 }}"
survey_old_slurm: "{{ release == 'ubuntu22' or survey_old_python }}"
survey_python: "{{ 'python3.11' if survey_old_python else 'python3' }}"
survey_objections:
  - holds: "{{ major | int < survey_oldest[found.id] | default(1000) }}"
    why: It runs {{ found.id }} {{ found.version }}. Install Ubuntu 22.04, Debian 12, RHEL 8, Rocky 9 or later.
  - holds: "{{ found.uid != '0' }}"
    why: The inventory's ssh_user must be root, or be able to sudo without a password.
  - holds: "{{ found.cluster not in ['', cluster.name] }}"
    why: It belongs to the cluster {{ found.cluster }}. Take it out of that one first.
  - holds: "{{ found.cluster == '' and found.slurm == 'yes' }}"
    why: >-
      It has an /etc/slurm/slurm.conf that Moorage did not write. Use `moorage cluster adopt`,
      or move that file away.
  - holds: "{{ has_slurm and survey_old_slurm and choices.slurm_packages == 'distribution' }}"
    why: >-
      The Slurm of {{ found.id }} {{ found.version }} is older than 22.05. In choices.yaml, set slurm_packages
      to schedmd, and name a repository that has those packages.
  - holds: "{{ contained and cluster.cgroups and is_compute }}"
    why: It is a container, whose cgroups are another machine's. For a trial, set cgroups to false.
survey_steps:
  - {holds: true, step: "Install {{ wanted_packages | join(', ') }}"}
  - {holds: true, step: Set up names and accounts}
  - {holds: "{{ not contained }}", step: Keep the time with chrony}
  - {holds: "{{ cluster.fabric != '' }}", step: "Set up {{ cluster.fabric }}"}
  - {holds: "{{ host.gpu_vendor != '' }}", step: "Set up {{ host.gpus }} {{ host.gpu_vendor }} GPUs"}
  - {holds: "{{ needs.nfs_server }}", step: "Export {{ cluster.shared }} by NFS"}
  - {holds: "{{ mount_kinds != [] }}", step: "Mount {{ host.mounts | map(attribute='path') | join(', ') }}"}
  - {holds: "{{ has_slurm }}", step: Start munge and configure Slurm}
  - {holds: "{{ needs.pyxis }}", step: Configure Enroot and Pyxis}
  - {holds: "{{ is_controller }}", step: "Start MariaDB, slurmdbd and slurmctld"}
  - {holds: "{{ is_controller }}", step: "Give Moorage its SSH key, wrapper and sudo rule"}
  - {holds: "{{ is_compute }}", step: Start slurmd}
