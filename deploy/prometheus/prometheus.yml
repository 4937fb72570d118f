# Scrapes one Flower. Under --url_prefix, metrics_path starts with that prefix.
global:
  scrape_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: flower
    metrics_path: /metrics
    static_configs:
      - targets: ["127.0.0.1:5555"]
