# Prometheus's alerting rules. Each has a section in docs/runbooks.md, and a test in alerts.test.yaml.
# Every web process gives the whole installation's figures, so rules take the max over instances.
groups:
  - name: moorage-itself
    rules:
      - alert: MoorageDown
        expr: absent(up{job="moorage"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No web process answers Prometheus, so no other alert can fire."
          runbook: docs/runbooks.md#mooragedown
      - alert: DatabaseDown
        expr: min(moorage_dependency_up{dependency="postgres"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "PostgreSQL is not answering, or takes no writes."
          runbook: docs/runbooks.md#databasedown
      - alert: RedisDown
        expr: min(moorage_dependency_up{dependency="redis"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Redis is not answering."
          runbook: docs/runbooks.md#redisdown
      - alert: StandbyLost
        expr: |
          max by (dependency) (moorage_standbys)
          < max by (dependency) (max_over_time(moorage_standbys[1d]))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A standby of {{ $labels.dependency }} has gone."
          runbook: docs/runbooks.md#standbylost
      - alert: DatabaseConnectionsHigh
        expr: max(moorage_postgres_connections_ratio) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "PostgreSQL has few connections left."
          runbook: docs/runbooks.md#databaseconnectionshigh
      - alert: RedisMemoryHigh
        expr: max(moorage_redis_memory_bytes / moorage_redis_memory_limit_bytes) > 0.85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Redis is nearly full."
          runbook: docs/runbooks.md#redismemoryhigh
      - alert: BackupOld
        expr: max(moorage_backup_age_seconds) > 36 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No backup has been made for 36 hours."
          runbook: docs/runbooks.md#backupold
      - alert: MetricsIncomplete
        expr: min by (collector) (moorage_collector_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The metrics of {{ $labels.collector }} can't be read."
          runbook: docs/runbooks.md#metricsincomplete
      - alert: ProcessMissing
        expr: max by (role) (moorage_processes) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No {{ $labels.role }} process runs."
          runbook: docs/runbooks.md#processmissing
      - alert: ProcessNotDoubled
        expr: |
          max by (role) (moorage_processes) == 1
          and max by (role) (max_over_time(moorage_processes[1d])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Only one {{ $labels.role }} process is left."
          runbook: docs/runbooks.md#processnotdoubled
      - alert: SiteWorkerMissing
        expr: max by (cluster) (moorage_site_workers) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "No site worker runs for {{ $labels.cluster }}."
          runbook: docs/runbooks.md#siteworkermissing
      - alert: TickStopped
        expr: max(moorage_ticking) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No tick has run lately, so no cluster is polled."
          runbook: docs/runbooks.md#tickstopped
      - alert: QueueBacklog
        expr: max by (queue) (moorage_queue_messages) > 500
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Messages pile up in the queue {{ $labels.queue }}."
          runbook: docs/runbooks.md#queuebacklog
      - alert: TasksFailing
        expr: max by (task) (rate(moorage_tasks_total{outcome="failed"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The task {{ $labels.task }} keeps failing."
          runbook: docs/runbooks.md#tasksfailing
      - alert: WebErrors
        expr: |
          sum(max without (instance) (rate(moorage_web_responses_total{status="5xx"}[5m])))
          / sum(max without (instance) (rate(moorage_web_responses_total[5m]))) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the portal's and the API's responses are errors."
          runbook: docs/runbooks.md#weberrors
      - alert: WebSlow
        expr: |
          sum(max without (instance) (rate(moorage_web_response_seconds_bucket{le="2.5"}[5m])))
          / sum(max without (instance) (rate(moorage_web_response_seconds_count[5m]))) < 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 10% of the portal's and the API's responses take more than 2.5 s."
          runbook: docs/runbooks.md#webslow
  - name: moorage-clusters
    rules:
      - alert: ClusterNotAnswering
        expr: max by (cluster) (moorage_cluster_state{state="suspect"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The cluster {{ $labels.cluster }} is not answering."
          runbook: docs/runbooks.md#clusternotanswering
      - alert: ClusterLost
        expr: max by (cluster) (moorage_cluster_state{state="lost"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The cluster {{ $labels.cluster }} is lost."
          runbook: docs/runbooks.md#clusterlost
      - alert: ChangeRequestsStuck
        expr: |
          (
            max by (cluster) (moorage_change_requests{state="retrying"}) > 0
            or max by (cluster) (moorage_change_request_delay_seconds) > 300
          )
          and max by (cluster) (moorage_cluster_state{state="online"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The cluster {{ $labels.cluster }} answers, but changes don't reach it."
          runbook: docs/runbooks.md#changerequestsstuck
      - alert: ApprovalsWaiting
        expr: max by (cluster) (moorage_change_requests{state="pending"}) > 0
        for: 60m
        labels: {severity: warning}
        annotations:
          summary: "Changes to {{ $labels.cluster }} have waited an hour for approval."
          runbook: docs/runbooks.md#approvalswaiting
      - alert: NodesOut
        expr: |
          sum by (cluster) (max without (instance) (moorage_nodes{state="down"}))
          / sum by (cluster) (max without (instance) (moorage_nodes)) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 10% of the nodes of {{ $labels.cluster }} are down."
          runbook: docs/runbooks.md#nodesout
      - alert: CommitmentUncovered
        expr: max by (cluster) (moorage_uncovered_gpus) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cluster }} has fewer working GPUs than are reserved on it."
          runbook: docs/runbooks.md#commitmentuncovered
      - alert: BmcsSilent
        expr: max by (cluster) (moorage_silent_bmcs) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "BMCs of {{ $labels.cluster }} are not answering."
          runbook: docs/runbooks.md#bmcssilent
      - alert: PowerEmergency
        expr: max(moorage_power_emergencies) > 0
        labels: {severity: critical}
        annotations:
          summary: "A site has a power emergency."
          runbook: docs/runbooks.md#poweremergency
  - name: moorage-models
    rules:
      - alert: GatewayErrors
        expr: |
          sum(max without (instance) (rate(moorage_gateway_responses_total{status="5xx"}[5m])))
          / sum(max without (instance) (rate(moorage_gateway_responses_total[5m]))) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the gateways' responses are errors."
          runbook: docs/runbooks.md#gatewayerrors
      - alert: ModelFailing
        expr: max(moorage_models{state="failing"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A model that staff run is failing."
          runbook: docs/runbooks.md#modelfailing
  - name: moorage-money
    rules:
      - alert: UsageNotBooked
        expr: max(moorage_unbooked_usage_age_seconds) > 120
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Tokens are not reaching the ledger."
          runbook: docs/runbooks.md#usagenotbooked
      - alert: MeteringBehind
        expr: |
          max by (cluster) (moorage_metering_lag_seconds) > 900
          and max by (cluster) (moorage_cluster_state{state="online"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The accounting of {{ $labels.cluster }} can't be read."
          runbook: docs/runbooks.md#meteringbehind
      - alert: LedgerDiffers
        expr: |
          max by (cluster) (moorage_ledger_differences) > 0
          or max by (cluster) (moorage_ledger_check_failed) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The ledger is not known to agree with the accounting of {{ $labels.cluster }}."
          runbook: docs/runbooks.md#ledgerdiffers
      - alert: ExportFailing
        expr: max(moorage_failing_exports) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A scheduled export can't be written."
          runbook: docs/runbooks.md#exportfailing
  - name: moorage-people
    rules:
      - alert: MailStuck
        expr: max(moorage_unsent_mail_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The mail server is not taking mail."
          runbook: docs/runbooks.md#mailstuck
      - alert: ProviderFailing
        expr: max(moorage_failing_providers) > 0
        for: 60m
        labels: {severity: warning}
        annotations:
          summary: "A sign-in provider can't be reconciled."
          runbook: docs/runbooks.md#providerfailing
