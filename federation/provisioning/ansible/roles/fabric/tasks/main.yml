---
- name: Let RDMA lock memory
  ansible.builtin.copy:
    dest: /etc/security/limits.d/moorage-rdma.conf
    content: "* - memlock unlimited\n"
    mode: "0644"

# A controller or a login host need not have an adapter.
- name: Bring the fabric up
  when: not contained and (is_compute or host.fabric_address != '' or needs.subnet_manager)
  block:
    - name: Write the fabric's unit
      ansible.builtin.copy:
        dest: /etc/systemd/system/moorage-fabric.service
        content: "{{ fabric_unit }}"
        mode: "0644"
      register: fabric_written

    - name: Have systemd read it
      ansible.builtin.systemd_service:
        daemon_reload: true

    - name: Start the fabric
      ansible.builtin.include_role:
        name: daemon
      vars:
        daemon_name: moorage-fabric
        daemon_watched: [/etc/systemd/system/moorage-fabric.service]
        daemon_touched: "{{ fabric_written is changed }}"
        daemon_ready: ibv_devinfo
        daemon_complaint: echo "The host has no RDMA adapter that its kernel drives."

    - name: Start the subnet manager
      ansible.builtin.include_role:
        name: daemon
      vars:
        daemon_name: opensm
      when: needs.subnet_manager
