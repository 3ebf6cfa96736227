---
clock_file:
  dest: "{{ '/etc/chrony/chrony.conf' if family == 'apt' else '/etc/chrony.conf' }}"
  content: |
    # Written by Moorage, from the inventory.
    {% for server in cluster.time_servers %}
    server {{ server }} iburst
    {% endfor %}
    driftfile /var/lib/chrony/drift
    makestep 1 3
    rtcsync
