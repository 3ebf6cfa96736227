---
- name: Make placeholders for GPUs
  ansible.builtin.file:
    path: /var/lib/moorage/gpu{{ item }}
    src: /dev/null
    state: link
    follow: false
  loop: "{{ range(host.gpus) | map('string') | list }}"
