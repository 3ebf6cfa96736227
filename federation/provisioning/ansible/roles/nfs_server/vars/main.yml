---
# Only the controller's root makes folders there.
nfs_server_exports: |
  # Written by Moorage, from the inventory.
  {% for each in cluster.hosts if each.ip and each.name != inventory_hostname %}
  {% set squash = 'no_root_squash' if each.name == cluster.controller else 'root_squash' %}
  {% for address in each.sources %}
  {{ cluster.shared | octal_escaped }} {{ address }}(rw,sync,no_subtree_check,{{ squash }})
  {% endfor %}
  {% endfor %}
