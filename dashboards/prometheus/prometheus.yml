# Beside this file: the two lists of targets, and the tokens that they ask for. `shoal cluster` writes all four.
global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  # The cluster's metrics actor, and any `shoal serve`. The token is SHOAL_TOKEN.
  - job_name: shoal
    authorization: {credentials_file: shoal.token}
    file_sd_configs:
      - files: [shoal-targets.json]
  # On a cluster of your own, name Ray's list here: /tmp/ray/prom_metrics_service_discovery.json.
  - job_name: ray
    authorization: {credentials_file: ray.token}
    file_sd_configs:
      - files: [ray-targets.json]
