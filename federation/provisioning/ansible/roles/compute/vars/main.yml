---
compute_show: scontrol show node {{ inventory_hostname | quote }}
compute_registered: >-
  {{ compute_show }} | grep -q 'SlurmdStartTime=[0-9]' && ! {{ compute_show }} | grep -q INVALID_REG
compute_complaint: >-
  {{ compute_show }} | grep Reason; echo "The host has: $(slurmd -C)"; tail -n 5 /var/log/slurm/slurmd.log
