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
  ansible.builtin.command:
    argv:
      - sh
      - -c
      - >-
        nvidia-smi -L; nvidia-smi | grep -o 'CUDA Version: [0-9]*';
        ls /proc/driver/nvidia-nvswitch/devices 2>/dev/null | sed 's/^/NVSwitch /'
  register: gpus_listed
  check_mode: false
  changed_when: false

- name: Check that the driver sees every GPU
  ansible.builtin.assert:
    that: gpus_seen | int >= host.gpus or (ansible_check_mode and found.nvidia == 'no')
    fail_msg: The inventory gives it {{ host.gpus }} GPUs, and nvidia-smi sees {{ gpus_seen }}. {{ gpus_listed.stderr }}
    quiet: true

# It makes the devices' files at boot, which slurmd needs.
- name: Keep the driver loaded
  ansible.builtin.include_role:
    name: daemon
  vars:
    daemon_name: nvidia-persistenced
    daemon_on_change: started
  when: not contained

# CUDA doesn't start on such a machine without it.
- name: Set up the manager of NVSwitches
  when: "'NVSwitch' in gpus_listed.stdout and named.nvswitch != [] and not contained"
  block:
    - name: Install Fabric Manager
      ansible.builtin.include_role:
        name: packages
      vars:
        packages_title: Fabric Manager
        packages_wanted: "{{ named.nvswitch }}"
      when: found.fabric_manager == 'no'

    - name: Start Fabric Manager
      ansible.builtin.include_role:
        name: daemon
      vars:
        daemon_name: nvidia-fabricmanager
        daemon_on_change: started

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
