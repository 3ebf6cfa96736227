---
# One script, so that a host needs nothing but a shell to leave.
- name: Stop Slurm, and take away the cluster's keys and mounts
  ansible.builtin.raw: "sh -c {{ lookup('ansible.builtin.template', 'leave.sh.j2') | quote }}"
  register: leave_done
  check_mode: false
  changed_when: "'moorage:leaving' in leave_done.stdout"
  ignore_unreachable: true
