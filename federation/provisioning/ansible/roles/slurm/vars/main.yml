---
slurm_plugins: |
  # Written by Moorage. A site's own plugins go in plugstack.conf.d.
  include /etc/slurm/plugstack.conf.d/*.conf
  {% if cluster.containers %}
  include /usr/share/pyxis/pyxis.conf
  {% endif %}
slurm_query:
  apt: [dpkg-query, --show, "--showformat=${source:Upstream-Version}"]
  dnf: [rpm, --query, "--queryformat=%{VERSION}"]
slurm_release: "{{ slurm_version.stdout if slurm_version.rc == 0 and slurm_version.stdout else '22.05' }}"
slurm_rendered: "{{ cluster.slurm_files | rejectattr('release', 'version', slurm_release, '>') | last }}"
slurm_files: "{{ slurm_rendered.files | combine({'plugstack.conf': slurm_plugins}) }}"
slurm_paths: "{{ slurm_files | sort | map('regex_replace', '^', '/etc/slurm/') | list }}"
slurm_folders:
  - {path: /etc/slurm/moorage, owner: moorage, mode: "0755", wanted: true}
  - {path: /var/log/slurm, owner: slurm, mode: "0750", wanted: true}
  - {path: /var/spool/slurmctld, owner: slurm, mode: "0700", wanted: "{{ is_controller }}"}
  - {path: /var/spool/slurmd, owner: root, mode: "0755", wanted: "{{ is_compute }}"}
