global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: stablepipe
    # Keeps stablepipe's own `job` label, which would otherwise become `exported_job`.
    honor_labels: true
    static_configs:
      - targets: ["stablepipe:8080"]
