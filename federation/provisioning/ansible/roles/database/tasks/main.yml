---
- name: Start MariaDB
  ansible.builtin.include_role:
    name: daemon
  vars:
    daemon_name: mariadb
    daemon_files:
      - dest: "{{ '/etc/mysql/mariadb.conf.d' if family == 'apt' else '/etc/my.cnf.d' }}/90-moorage.cnf"
        content: |
          # Written by Moorage. The sizes are those that slurmdbd asks for.
          [mysqld]
          bind-address=127.0.0.1
          innodb_buffer_pool_size=1G
          innodb_log_file_size=64M
          innodb_lock_wait_timeout=900
          max_allowed_packet=16M
    daemon_ready: "{{ database_client }} -e 'SELECT 1'"

- name: Check Slurm's account in MariaDB
  ansible.builtin.command:
    argv: [sh, -c, "{{ database_client }}"]
    stdin: >-
      SELECT 'present' FROM mysql.user u JOIN mysql.db d USING (User, Host)
      WHERE User = 'slurm' AND Host = 'localhost' AND d.Db = 'slurm_acct_db'
      AND PASSWORD('{{ database_password }}') IN (u.Password, u.authentication_string);
  register: database_account
  check_mode: false
  changed_when: ansible_check_mode and database_account.stdout != 'present'
  failed_when: false

- name: Make Slurm's database
  ansible.builtin.command:
    argv: [sh, -c, "{{ database_client }}"]
    stdin: |
      CREATE DATABASE IF NOT EXISTS slurm_acct_db;
      GRANT ALL ON slurm_acct_db.* TO slurm@localhost IDENTIFIED BY '{{ database_password }}';
  when: database_account.stdout != 'present'
  changed_when: true

- name: Start slurmdbd
  ansible.builtin.include_role:
    name: daemon
  vars:
    daemon_name: slurmdbd
    daemon_files:
      - {dest: /etc/slurm/slurmdbd.conf, content: "{{ database_settings }}", owner: slurm, mode: "0600"}
    daemon_ready: sacctmgr --noheader list cluster
    daemon_complaint: tail -n 8 /var/log/slurm/slurmdbd.log
