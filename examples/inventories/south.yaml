cluster: south
region: eu
time_servers: [ntp.south.example]
users: {alice: 2001, bob: 2002}
containers: true
fabric: infiniband
fabric_interface: ib0
mounts:
  - {kind: nfs, source: "nas.south.example:/shared", path: /shared, options: "vers=4.2,hard"}
switches:
  - {name: spine}
  - {name: leaf1, uplink: spine}
  - {name: leaf2, uplink: spine}
cloud:
  start: aws ec2 start-instances --instance-ids {id}
  stop: aws ec2 stop-instances --instance-ids {id}
hosts:
  - name: head
    address: 192.0.2.10
    roles: [controller, login]
  - name: gpu[01-04]
    address: 192.0.2.[11-14]
    fabric_address: 198.51.100.[11-14]/24
    bmc: https://203.0.113.[11-14]
    cpus: 128
    sockets: 2
    threads_per_core: 2
    memory_mb: 1024000
    gpu_model: h100
    gpus: 8
    switch: leaf1
  - name: amd01
    address: 192.0.2.21
    cpus: 192
    memory: 2 TB
    gpu_model: mi300x
    gpus: 8
    switch: leaf2
  - name: burst1
    address: 192.0.2.101
    cpus: 48
    memory_mb: 384000
    gpu_model: l40s
    gpus: 4
    cloud: true
    cloud_id: i-0123456789abcdef0
