---
controller_partitions: "{{ controller_read.content | default('') | b64decode }}"
controller_kept: "{{ controller_partitions | keep_nodes(cluster.hosts | selectattr('compute') | map(attribute='name') | list) }}"
