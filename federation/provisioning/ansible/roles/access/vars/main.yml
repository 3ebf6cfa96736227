---
access_sudoers: |
  # Written by Moorage.
  moorage ALL=(%moorage-users,!root) NOPASSWD: /usr/local/libexec/moorage-as-user
  {% if cluster.rules %}
  moorage ALL=(root) NOPASSWD: /usr/local/libexec/moorage-as-user provide {{ cluster.rules_file }}
  {% endif %}
# The site worker opens the controller. From there it reads the nodes' GPUs, with a key of their own.
access_authorized: |
  {% if is_controller %}
  restrict,port-forwarding {{ cluster.public_key }}
  {% endif %}
  {% if is_compute %}
  restrict {{ cluster.nodes_public_key }}
  {% endif %}
access_known_hosts: |
  {% for each in cluster.hosts if each.compute and each.key %}
  {{ each.name if each.port == 22 else '[%s]:%d' % (each.name, each.port) }} {{ each.key }}
  {% endfor %}
