---
- name: Set up Enroot
  when: is_compute
  block:
    - name: Make Enroot's folders
      ansible.builtin.file:
        path: /var/lib/enroot/{{ item }}
        state: directory
        mode: "1733"
      loop: [runtime, cache, data]

    # A job has no login session, so it lacks the folders that Enroot would use.
    - name: Configure Enroot
      ansible.builtin.copy:
        dest: /etc/enroot/enroot.conf
        content: |
          # Written by Moorage.
          ENROOT_RUNTIME_PATH /var/lib/enroot/runtime/$(id -u)
          ENROOT_CACHE_PATH /var/lib/enroot/cache/$(id -u)
          ENROOT_DATA_PATH /var/lib/enroot/data/$(id -u)
          ENROOT_MOUNT_HOME n
          ENROOT_RESTRICT_DEV y
          ENROOT_ROOTFS_WRITABLE y
        mode: "0644"

    - name: Let Enroot make user namespaces
      ansible.builtin.include_role:
        name: daemon
      vars:
        daemon_name: apparmor
        daemon_on_change: reloaded
        daemon_files:
          - dest: /etc/apparmor.d/moorage-enroot
            content: |
              abi <abi/4.0>,
              profile moorage-enroot /usr/bin/enroot-nsenter flags=(unconfined) {
                userns,
              }
      when: found.id == 'ubuntu' and major | int >= 24 and not contained
