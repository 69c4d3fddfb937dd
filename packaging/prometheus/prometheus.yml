# What to add to Prometheus for a fleet of brokerguard agents. See docs/fleet.md.

global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files: [brokerguard.rules.yml]

scrape_configs:
  - job_name: brokerguard-collector
    # Keeps each agent's own `job` and `instance`.
    honor_labels: true
    static_configs:
      - targets: ["127.0.0.1:8889"]

# alerting:
#   alertmanagers:
#     - static_configs:
#         - targets: ["127.0.0.1:9093"]
