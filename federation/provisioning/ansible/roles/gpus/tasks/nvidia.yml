---
# A driver that is loaded already, as on a cloud's image, stays.
- name: Install NVIDIA's driver
  when: found.nvidia == 'no' and not contained
  block:
    - name: Keep nouveau off the GPUs
      ansible.builtin.copy:
        dest: /etc/modprobe.d/moorage-nouveau.conf
        content: "blacklist nouveau\noptions nouveau modeset=0\n"
        mode: "0644"

    - name: Choose the open driver's stream
      ansible.builtin.command:
        argv: [sh, -c, "dnf -qy module enable nvidia-driver:open-dkms"]
        creates: /etc/dnf/modules.d/nvidia-driver.module
      when: family == 'dnf' and major | int < 10 and 'nvidia' not in choices.packages

    - name: Install the driver's packages
      ansible.builtin.include_role:
        name: packages
      vars:
        packages_title: NVIDIA's driver
        packages_wanted: "{{ named.headers + named.nvidia }}"

    - name: Load NVIDIA's driver
      ansible.builtin.command:
        argv:
          - sh
          - -c
          - >-
            modprobe -qr nouveau; modprobe -a nvidia nvidia_uvm ||
            { echo "Reboot the host, then deploy again. Under Secure Boot, enrol DKMS's key first." >&2; exit 1; }
      changed_when: true

- name: Count NVIDIA's GPUs
  ansible.builtin.command: nvidia-smi -L
  register: gpus_listed
  when: not ansible_check_mode
  changed_when: false
  failed_when: gpus_listed.stdout_lines | select('match', 'GPU ') | list | length < host.gpus

# It makes the devices' files at boot, which slurmd needs.
- name: Keep the driver loaded
  ansible.builtin.include_role:
    name: daemon
  vars:
    daemon_name: nvidia-persistenced
    daemon_on_change: started
  when: not contained

- name: Set up DCGM
  when: named.dcgm != [] and not contained
  block:
    - name: Install DCGM
      ansible.builtin.include_role:
        name: packages
      vars:
        packages_title: DCGM
        packages_wanted: "{{ named.dcgm }}"

    - name: Start DCGM
      ansible.builtin.include_role:
        name: daemon
      vars:
        daemon_name: nvidia-dcgm
        daemon_on_change: started
        daemon_ready: dcgmi discovery --list
