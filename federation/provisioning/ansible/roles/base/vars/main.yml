---
base_accounts:
  - {name: slurm, uid: "{{ cluster.ids.slurm }}", home: /nonexistent, shell: /usr/sbin/nologin}
  - {name: moorage, uid: "{{ cluster.ids.moorage }}", home: "{{ moorage_home }}", shell: /bin/sh}
base_listed: "{{ cluster.hosts | selectattr('listed') | selectattr('ip') | list }}"
base_addresses: "{{ cluster.hosts | map(attribute='sources') | flatten | unique | list }}"
base_repositories: "{{ choices.repositories | selectattr('only', 'in', ['', found.id, release]) | list }}"
base_group_absent: "{{ ansible_check_mode and 'does not exist' in base_account.msg | default('') }}"
base_zone: |
  <?xml version="1.0" encoding="utf-8"?>
  <zone target="ACCEPT">
    <short>Moorage</short>
  {% for address in base_addresses %}
    <source address="{{ address }}"/>
  {% endfor %}
  </zone>
