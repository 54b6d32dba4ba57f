# For compose.prometheus.yaml, and a pattern for your own Prometheus. See docs/deploy/observe.md.

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: chartside
    authorization: { credentials_file: /tmp/metrics-token }
    # Each server by its own address. Through a load balancer, their counts would be mixed up.
    static_configs: [{ targets: ["service:8000"] }]

# Nobody is told of an alert until this names your Alertmanager.
# alerting:
#   alertmanagers: [{ static_configs: [{ targets: ["alertmanager.example.org:9093"] }] }]
