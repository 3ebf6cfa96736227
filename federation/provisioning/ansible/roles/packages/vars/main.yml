---
packages_query:
  apt: '[ "$(dpkg-query -W -f ''${db:Status-Status}'' "$p" 2>/dev/null)" = installed ]'
  dnf: 'rpm --quiet -q "$p" || rpm --quiet -q --whatprovides "$p"'
# EPEL's packages need CodeReady Builder, whose name differs. dnf passes over a name that it lacks.
packages_dnf_options:
  - --setopt=install_weak_deps=False
  - --setopt=crb.enabled=1
  - --setopt=powertools.enabled=1
  - --setopt=codeready-builder-for-rhel-{{ major }}-{{ found.machine }}-rpms.enabled=1
  - --setopt=codeready-builder-for-rhel-{{ major }}-rhui-rpms.enabled=1
