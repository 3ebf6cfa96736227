# promtool test rules alerts.test.yaml. In each test, all is well for ten minutes, and then it isn't.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="moorage"}', values: 1x9 0x150}
    alert_rule_test:
      - {alertname: MoorageDown, eval_time: 11m, exp_alerts: []}
      - alertname: MoorageDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No web process answers Prometheus, so no other alert can fire."
              runbook: docs/runbooks.md#mooragedown
  - interval: 1m
    input_series:
      - {series: 'moorage_dependency_up{dependency="postgres"}', values: 1x9 0x150}
    alert_rule_test:
      - {alertname: DatabaseDown, eval_time: 10m, exp_alerts: []}
      - alertname: DatabaseDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "PostgreSQL is not answering, or takes no writes."
              runbook: docs/runbooks.md#databasedown
  - interval: 1m
    input_series:
      - {series: 'moorage_dependency_up{dependency="redis"}', values: 1x9 0x150}
    alert_rule_test:
      - {alertname: RedisDown, eval_time: 10m, exp_alerts: []}
      - alertname: RedisDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Redis is not answering."
              runbook: docs/runbooks.md#redisdown
  - interval: 1m
    input_series:
      - {series: 'moorage_standbys{dependency="postgres"}', values: 1x9 0x150}
    alert_rule_test:
      - {alertname: StandbyLost, eval_time: 11m, exp_alerts: []}
      - alertname: StandbyLost
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical, dependency: postgres}
            exp_annotations:
              summary: "A standby of postgres has gone."
              runbook: docs/runbooks.md#standbylost
  - interval: 1m
    input_series:
      - {series: 'moorage_postgres_connections_ratio', values: 0.3x9 0.9x150}
    alert_rule_test:
      - {alertname: DatabaseConnectionsHigh, eval_time: 19m, exp_alerts: []}
      - alertname: DatabaseConnectionsHigh
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "PostgreSQL has few connections left."
              runbook: docs/runbooks.md#databaseconnectionshigh
  - interval: 1m
    input_series:
      - {series: 'moorage_redis_memory_bytes', values: 10x9 90x150}
      - {series: 'moorage_redis_memory_limit_bytes', values: 100x9 100x150}
    alert_rule_test:
      - {alertname: RedisMemoryHigh, eval_time: 14m, exp_alerts: []}
      - alertname: RedisMemoryHigh
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Redis is nearly full."
              runbook: docs/runbooks.md#redismemoryhigh
  - interval: 1m
    input_series:
      - {series: 'moorage_backup_age_seconds', values: 90000x9 130000x150}
    alert_rule_test:
      - {alertname: BackupOld, eval_time: 19m, exp_alerts: []}
      - alertname: BackupOld
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "No backup has been made for 36 hours."
              runbook: docs/runbooks.md#backupold
  - interval: 1m
    input_series:
      - {series: 'moorage_collector_up{collector="fleet"}', values: 1x9 0x150}
    alert_rule_test:
      - {alertname: MetricsIncomplete, eval_time: 19m, exp_alerts: []}
      - alertname: MetricsIncomplete
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, collector: fleet}
            exp_annotations:
              summary: "The metrics of fleet can't be read."
              runbook: docs/runbooks.md#metricsincomplete
  - interval: 1m
    input_series:
      - {series: 'moorage_processes{role="worker"}', values: 1x9 0x150}
    alert_rule_test:
      - {alertname: ProcessMissing, eval_time: 11m, exp_alerts: []}
      - alertname: ProcessMissing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical, role: worker}
            exp_annotations:
              summary: "No worker process runs."
              runbook: docs/runbooks.md#processmissing
  - interval: 1m
    input_series:
      - {series: 'moorage_processes{role="web"}', values: 2x9 1x150}
    alert_rule_test:
      - {alertname: ProcessNotDoubled, eval_time: 24m, exp_alerts: []}
      - alertname: ProcessNotDoubled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, role: web}
            exp_annotations:
              summary: "Only one web process is left."
              runbook: docs/runbooks.md#processnotdoubled
  - interval: 1m
    input_series:
      - {series: 'moorage_site_workers{cluster="hq"}', values: 1x9 0x150}
    alert_rule_test:
      - {alertname: SiteWorkerMissing, eval_time: 12m, exp_alerts: []}
      - alertname: SiteWorkerMissing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: hq}
            exp_annotations:
              summary: "No site worker runs for hq."
              runbook: docs/runbooks.md#siteworkermissing
  - interval: 1m
    input_series:
      - {series: 'moorage_ticking', values: 1x9 0x150}
    alert_rule_test:
      - {alertname: TickStopped, eval_time: 11m, exp_alerts: []}
      - alertname: TickStopped
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No tick has run lately, so no cluster is polled."
              runbook: docs/runbooks.md#tickstopped
  - interval: 1m
    input_series:
      - {series: 'moorage_queue_messages{queue="control"}', values: 3x9 900x150}
    alert_rule_test:
      - {alertname: QueueBacklog, eval_time: 19m, exp_alerts: []}
      - alertname: QueueBacklog
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, queue: control}
            exp_annotations:
              summary: "Messages pile up in the queue control."
              runbook: docs/runbooks.md#queuebacklog
  - interval: 1m
    input_series:
      - {series: 'moorage_tasks_total{task="scheduling.tick",outcome="failed"}', values: 0+0x9 12+12x150}
    alert_rule_test:
      - {alertname: TasksFailing, eval_time: 19m, exp_alerts: []}
      - alertname: TasksFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, task: scheduling.tick}
            exp_annotations:
              summary: "The task scheduling.tick keeps failing."
              runbook: docs/runbooks.md#tasksfailing
  - interval: 1m
    input_series:
      - {series: 'moorage_web_responses_total{area="api",status="5xx"}', values: 0+1x9 39+30x150}
      - {series: 'moorage_web_responses_total{area="api",status="2xx"}', values: 0+100x9 1000+100x150}
    alert_rule_test:
      - {alertname: WebErrors, eval_time: 19m, exp_alerts: []}
      - alertname: WebErrors
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Over 5% of the portal's and the API's responses are errors."
              runbook: docs/runbooks.md#weberrors
  - interval: 1m
    input_series:
      - {series: 'moorage_web_response_seconds_bucket{area="api",le="2.5"}', values: 0+100x9 950+50x150}
      - {series: 'moorage_web_response_seconds_count{area="api"}', values: 0+100x9 1000+100x150}
    alert_rule_test:
      - {alertname: WebSlow, eval_time: 24m, exp_alerts: []}
      - alertname: WebSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Over 10% of the portal's and the API's responses take more than 2.5 s."
              runbook: docs/runbooks.md#webslow
  - interval: 1m
    input_series:
      - {series: 'moorage_cluster_state{cluster="hq",state="suspect"}', values: 0x9 1x150}
    alert_rule_test:
      - {alertname: ClusterNotAnswering, eval_time: 11m, exp_alerts: []}
      - alertname: ClusterNotAnswering
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: hq}
            exp_annotations:
              summary: "The cluster hq is not answering."
              runbook: docs/runbooks.md#clusternotanswering
  - interval: 1m
    input_series:
      - {series: 'moorage_cluster_state{cluster="hq",state="lost"}', values: 0x9 1x150}
    alert_rule_test:
      - {alertname: ClusterLost, eval_time: 10m, exp_alerts: []}
      - alertname: ClusterLost
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: hq}
            exp_annotations:
              summary: "The cluster hq is lost."
              runbook: docs/runbooks.md#clusterlost
  - interval: 1m
    input_series:
      - {series: 'moorage_change_requests{cluster="hq",state="retrying"}', values: 0x9 2x150}
      - {series: 'moorage_change_request_delay_seconds{cluster="hq"}', values: 0x9 0x150}
      - {series: 'moorage_cluster_state{cluster="hq",state="online"}', values: 1x9 1x150}
    alert_rule_test:
      - {alertname: ChangeRequestsStuck, eval_time: 24m, exp_alerts: []}
      - alertname: ChangeRequestsStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: hq}
            exp_annotations:
              summary: "The cluster hq answers, but changes don't reach it."
              runbook: docs/runbooks.md#changerequestsstuck
  - interval: 1m
    input_series:
      - {series: 'moorage_change_requests{cluster="hq",state="pending"}', values: 0x9 1x150}
    alert_rule_test:
      - {alertname: ApprovalsWaiting, eval_time: 69m, exp_alerts: []}
      - alertname: ApprovalsWaiting
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: hq}
            exp_annotations:
              summary: "Changes to hq have waited an hour for approval."
              runbook: docs/runbooks.md#approvalswaiting
  - interval: 1m
    input_series:
      - {series: 'moorage_nodes{cluster="hq",state="down"}', values: 1x9 5x150}
      - {series: 'moorage_nodes{cluster="hq",state="up"}', values: 19x9 15x150}
    alert_rule_test:
      - {alertname: NodesOut, eval_time: 24m, exp_alerts: []}
      - alertname: NodesOut
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: hq}
            exp_annotations:
              summary: "Over 10% of the nodes of hq are down."
              runbook: docs/runbooks.md#nodesout
  - interval: 1m
    input_series:
      - {series: 'moorage_uncovered_gpus{cluster="hq"}', values: 0x9 8x150}
    alert_rule_test:
      - {alertname: CommitmentUncovered, eval_time: 19m, exp_alerts: []}
      - alertname: CommitmentUncovered
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: hq}
            exp_annotations:
              summary: "hq has fewer working GPUs than are reserved on it."
              runbook: docs/runbooks.md#commitmentuncovered
  - interval: 1m
    input_series:
      - {series: 'moorage_silent_bmcs{cluster="hq"}', values: 0x9 3x150}
    alert_rule_test:
      - {alertname: BmcsSilent, eval_time: 39m, exp_alerts: []}
      - alertname: BmcsSilent
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: hq}
            exp_annotations:
              summary: "BMCs of hq are not answering."
              runbook: docs/runbooks.md#bmcssilent
  - interval: 1m
    input_series:
      - {series: 'moorage_power_emergencies', values: 0x9 1x150}
    alert_rule_test:
      - {alertname: PowerEmergency, eval_time: 9m, exp_alerts: []}
      - alertname: PowerEmergency
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "A site has a power emergency."
              runbook: docs/runbooks.md#poweremergency
  - interval: 1m
    input_series:
      - {series: 'moorage_gateway_responses_total{status="5xx"}', values: 0+1x9 39+30x150}
      - {series: 'moorage_gateway_responses_total{status="2xx"}', values: 0+100x9 1000+100x150}
    alert_rule_test:
      - {alertname: GatewayErrors, eval_time: 19m, exp_alerts: []}
      - alertname: GatewayErrors
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Over 5% of the gateways' responses are errors."
              runbook: docs/runbooks.md#gatewayerrors
  - interval: 1m
    input_series:
      - {series: 'moorage_models{state="failing"}', values: 0x9 1x150}
    alert_rule_test:
      - {alertname: ModelFailing, eval_time: 19m, exp_alerts: []}
      - alertname: ModelFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A model that staff run is failing."
              runbook: docs/runbooks.md#modelfailing
  - interval: 1m
    input_series:
      - {series: 'moorage_unbooked_usage_age_seconds', values: 4x9 600x150}
    alert_rule_test:
      - {alertname: UsageNotBooked, eval_time: 14m, exp_alerts: []}
      - alertname: UsageNotBooked
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Tokens are not reaching the ledger."
              runbook: docs/runbooks.md#usagenotbooked
  - interval: 1m
    input_series:
      - {series: 'moorage_metering_lag_seconds{cluster="hq"}', values: 0x9 1200x150}
      - {series: 'moorage_cluster_state{cluster="hq",state="online"}', values: 1x9 1x150}
    alert_rule_test:
      - {alertname: MeteringBehind, eval_time: 19m, exp_alerts: []}
      - alertname: MeteringBehind
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: hq}
            exp_annotations:
              summary: "The accounting of hq can't be read."
              runbook: docs/runbooks.md#meteringbehind
  - interval: 1m
    input_series:
      - {series: 'moorage_ledger_differences{cluster="hq"}', values: 0x9 2x150}
      - {series: 'moorage_ledger_check_failed{cluster="hq"}', values: 0x9 0x150}
    alert_rule_test:
      - {alertname: LedgerDiffers, eval_time: 14m, exp_alerts: []}
      - alertname: LedgerDiffers
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: hq}
            exp_annotations:
              summary: "The ledger is not known to agree with the accounting of hq."
              runbook: docs/runbooks.md#ledgerdiffers
  - interval: 1m
    input_series:
      - {series: 'moorage_failing_exports', values: 0x9 1x150}
    alert_rule_test:
      - {alertname: ExportFailing, eval_time: 39m, exp_alerts: []}
      - alertname: ExportFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A scheduled export can't be written."
              runbook: docs/runbooks.md#exportfailing
  - interval: 1m
    input_series:
      - {series: 'moorage_unsent_mail_age_seconds', values: 0x9 1200x150}
    alert_rule_test:
      - {alertname: MailStuck, eval_time: 14m, exp_alerts: []}
      - alertname: MailStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The mail server is not taking mail."
              runbook: docs/runbooks.md#mailstuck
  - interval: 1m
    input_series:
      - {series: 'moorage_failing_providers', values: 0x9 1x150}
    alert_rule_test:
      - {alertname: ProviderFailing, eval_time: 69m, exp_alerts: []}
      - alertname: ProviderFailing
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A sign-in provider can't be reconciled."
              runbook: docs/runbooks.md#providerfailing
