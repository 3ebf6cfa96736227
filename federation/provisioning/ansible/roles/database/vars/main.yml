---
database_password: "{{ lookup('ansible.builtin.file', cluster.folder ~ '/database-password') }}"
# RHEL 8's MariaDB has only the second name, and Debian 13's only the first.
database_client: '"$(command -v mariadb || echo mysql)" --batch --skip-column-names'
database_settings: |
  # Written by Moorage.
  AuthType=auth/munge
  DbdHost=localhost
  SlurmUser=slurm
  PidFile=/run/slurmdbd.pid
  LogFile=/var/log/slurm/slurmdbd.log
  PrivateData=accounts,events,jobs,usage,users
  StorageType=accounting_storage/mysql
  StorageHost=localhost
  StorageUser=slurm
  StoragePass={{ database_password }}
  StorageLoc=slurm_acct_db
