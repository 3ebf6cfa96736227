---
- name: Set up Enroot
  when: is_compute
  block:
    - name: Make Enroot's folder
      ansible.builtin.file:
        path: /var/lib/enroot
        state: directory
        mode: "1733"

    - name: Give each account its own part of it
      ansible.builtin.copy:
        dest: /usr/local/libexec/moorage-enroot-folder
        content: |
          #!/bin/sh
          # Prints the caller's folder, unless someone else made it first.
          own=/var/lib/enroot/$(id -u)
          mkdir -m 700 "$own" 2>/dev/null
          if [ -O "$own" ] && [ ! -L "$own" ]; then echo "$own"; else echo "/dev/null$own"; fi
        mode: "0755"

    # A job has no login session, so it lacks the folders that Enroot would use.
    - name: Configure Enroot
      ansible.builtin.copy:
        dest: /etc/enroot/enroot.conf
        content: |
          # Written by Moorage.
          ENROOT_RUNTIME_PATH $(/usr/local/libexec/moorage-enroot-folder)/runtime
          ENROOT_CACHE_PATH $(/usr/local/libexec/moorage-enroot-folder)/cache
          ENROOT_DATA_PATH $(/usr/local/libexec/moorage-enroot-folder)/data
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
