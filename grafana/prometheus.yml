global:
  # Grafana's data source repeats the first.
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules/alerts.yml]

scrape_configs:
  # The rules know the process by this name.
  - job_name: blockhaul
    static_configs:
      - targets: ["blockhaul:9464"]
