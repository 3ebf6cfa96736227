# Add these to your Prometheus's configuration. See docs/monitoring.md.
rule_files: [alerts.yaml]

scrape_configs:
  - job_name: moorage  # the alert MoorageDown looks for this name
    scrape_interval: 15s
    authorization:
      credentials_file: moorage.token  # holds MOORAGE_METRICS_TOKEN
    static_configs:
      # The web processes' own ports. Through the proxy, nothing could be scraped while PostgreSQL is away.
      - targets: ["127.0.0.1:8010", "127.0.0.1:8011"]
