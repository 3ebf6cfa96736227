---
- name: Set up the GPUs of {{ host.gpu_vendor }}
  ansible.builtin.include_tasks: "{{ host.gpu_vendor }}.yml"
