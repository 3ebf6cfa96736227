---
- name: Install ROCm
  ansible.builtin.include_role:
    name: packages
  vars:
    packages_title: ROCm
    packages_wanted: "{{ named.headers + named.rocm }}"
  when: not contained

- name: Put rocm-smi on the PATH
  ansible.builtin.file:
    path: /usr/local/bin/rocm-smi
    src: /opt/rocm/bin/rocm-smi
    state: link
    follow: false
    force: true
  when: "'rocm' not in choices.packages"

# Slurm's cgroups then decide who has which, and no account needs the group render.
- name: Open the GPUs' devices to jobs
  ansible.builtin.copy:
    dest: /etc/udev/rules.d/70-moorage-amdgpu.rules
    content: |
      KERNEL=="kfd", MODE="0666"
      SUBSYSTEM=="drm", KERNEL=="renderD*", MODE="0666"
    mode: "0644"
  when: not contained

- name: Load AMD's driver
  ansible.builtin.command:
    argv:
      - sh
      - -c
      - >-
        [ "$(stat -c %a /dev/kfd)" = 666 ] && exit;
        echo loading; modprobe amdgpu && udevadm control --reload &&
        udevadm trigger --settle --subsystem-match=kfd --subsystem-match=drm && [ -e /dev/kfd ] ||
        { echo "Reboot the host, then deploy again." >&2; exit 1; }
  register: gpus_loaded
  when: not contained and not ansible_check_mode
  changed_when: gpus_loaded.stdout != ''
