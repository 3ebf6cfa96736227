---
# `cluster`, `choices` and `host` come from federation/provisioning/variables.py, and `found` from the survey.
family: "{{ 'apt' if found.id in ['debian', 'ubuntu'] else 'dnf' }}"
major: "{{ found.version.split('.')[0] }}"
release: "{{ found.id }}{{ major }}"
# A container's clock, modules, mounts and firewall are those of the machine around it.
contained: "{{ found.container == 'yes' }}"
is_controller: "{{ 'controller' in host.roles }}"
is_compute: "{{ 'compute' in host.roles }}"
is_storage: "{{ 'storage' in host.roles }}"
has_slurm: "{{ host.roles != ['storage'] }}"
moorage_home: /var/lib/moorage-login
stamps: /var/lib/moorage/started

catalogue:
  apt:
    base: [sudo, ca-certificates, curl, openssh-client, iproute2]
    clock: [chrony]
    bus: [dbus]
    munge: [munge]
    database: [mariadb-server]
    fabric: [rdma-core, librdmacm1, ibverbs-providers, ibverbs-utils, infiniband-diags]
    subnet_manager: [opensm]
    nfs: [nfs-common]
    nfs_server: [nfs-kernel-server]
    cephfs: [ceph-common]
    lustre: [lustre-client-utils, lustre-client-modules-dkms]
    headers: ["linux-headers-{{ found.kernel }}"]
    nvidia: [nvidia-open]
    nvswitch: [nvidia-fabricmanager]
    dcgm: ["datacenter-gpu-manager-4-cuda{{ gpus_cuda | default(13) }}"]
    rocm: [amdgpu-dkms, rocm-smi-lib]
    enroot: [enroot, enroot+caps]
    enroot_nvidia: [libnvidia-container-tools]
    pyxis: [nvslurm-plugin-pyxis]
    criu: [criu, python3]
    extra: []
  dnf:
    # On RHEL 8, python3 is the 3.6 that runs Moorage's programs. Ansible has a newer one beside it.
    base: [sudo, ca-certificates, python3, openssh-clients, iproute, diffutils]
    clock: [chrony]
    munge: [munge]
    database: [mariadb-server]
    fabric: [rdma-core, librdmacm, libibverbs, libibverbs-utils, infiniband-diags]
    subnet_manager: [opensm]
    nfs: [nfs-utils]
    nfs_server: [nfs-utils]
    cephfs: [ceph-common]
    lustre: [lustre-client, lustre-client-dkms]
    headers: ["kernel-devel-{{ found.kernel }}"]
    nvidia: [nvidia-open]
    nvswitch: [nvidia-fabricmanager]
    dcgm: ["datacenter-gpu-manager-4-cuda{{ gpus_cuda | default(13) }}"]
    rocm: [amdgpu-dkms, rocm-smi-lib]
    enroot: [enroot, enroot+caps]
    enroot_nvidia: [libnvidia-container-tools]
    pyxis: [nvslurm-plugin-pyxis]
    criu: [criu, python3]
    extra: []

slurm_catalogue:
  apt:
    distribution:
      client: [slurm-client]
      controller: [slurmctld, slurmdbd]
      compute: [slurmd]
    schedmd:
      client: [slurm-smd, slurm-smd-client]
      controller: [slurm-smd-slurmctld, slurm-smd-slurmdbd]
      compute: [slurm-smd-slurmd, slurm-smd-libnss-slurm]
  dnf:
    distribution:
      client: [slurm]
      controller: [slurm-slurmctld, slurm-slurmdbd]
      compute: [slurm-slurmd, slurm-nss_slurm]
    schedmd:
      client: [slurm]
      controller: [slurm-slurmctld, slurm-slurmdbd]
      compute: [slurm-slurmd]

named: "{{ catalogue[family] | combine(slurm_catalogue[family][choices.slurm_packages], choices.packages) }}"
mount_kinds: "{{ [] if contained else host.mounts | map(attribute='kind') | list }}"
needs:
  base: true
  extra: true
  clock: "{{ not contained }}"
  # slurmd asks systemd for its cgroup over D-Bus, which a minimal Debian lacks.
  bus: "{{ is_compute and cluster.cgroups and family == 'apt' }}"
  munge: "{{ has_slurm }}"
  client: "{{ has_slurm }}"
  controller: "{{ is_controller }}"
  database: "{{ is_controller }}"
  compute: "{{ is_compute }}"
  fabric: "{{ cluster.fabric != '' }}"
  subnet_manager: "{{ is_controller and cluster.fabric == 'infiniband' and choices.subnet_manager }}"
  nfs_server: "{{ is_storage and not contained }}"
  nfs: "{{ 'nfs' in mount_kinds }}"
  cephfs: "{{ 'cephfs' in mount_kinds }}"
  lustre: "{{ 'lustre' in mount_kinds }}"
  headers: "{{ 'lustre' in mount_kinds }}"
  pyxis: "{{ has_slurm and cluster.containers }}"
  criu: "{{ is_compute and cluster.live }}"
  enroot: "{{ is_compute and cluster.containers }}"
  enroot_nvidia: "{{ is_compute and cluster.containers and host.gpu_vendor == 'nvidia' }}"
wanted_packages: >-
  {{ needs | dict2items | selectattr('value') | map(attribute='key') | map('extract', named) | flatten | unique | sort }}
