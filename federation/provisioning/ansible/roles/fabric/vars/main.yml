---
fabric_modules: "{{ ['ib_uverbs', 'rdma_ucm'] + (['ib_umad', 'ib_ipoib'] if cluster.fabric == 'infiniband' else []) }}"
fabric_unit: |
  # Written by Moorage, from the inventory.
  [Unit]
  Description=The cluster's {{ cluster.fabric }} fabric
  After=network.target
  Before=network-online.target remote-fs-pre.target slurmd.service

  [Service]
  Type=oneshot
  RemainAfterExit=yes
  ExecStart=modprobe -a {{ fabric_modules | join(' ') }}
  {% if cluster.fabric_interface %}
  ExecStart=udevadm settle
  {% if choices.fabric_mtu %}
  ExecStart=ip link set dev {{ cluster.fabric_interface }} mtu {{ choices.fabric_mtu }}
  {% endif %}
  ExecStart=ip link set dev {{ cluster.fabric_interface }} up
  {% if host.fabric_address %}
  ExecStart=ip address replace {{ host.fabric_address }} dev {{ cluster.fabric_interface }}
  {% endif %}
  {% endif %}

  [Install]
  WantedBy=multi-user.target
