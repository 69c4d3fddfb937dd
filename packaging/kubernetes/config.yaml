# The config of the agents in one namespace. A change applies by itself, within about a minute.
apiVersion: v1
kind: ConfigMap
metadata:
  name: brokerguard
data:
  brokerguard.toml: |
    # The container brokerguard-attach makes these files, anew for each pod.
    [jmx]
    address = "127.0.0.1:9999"
    username = "monitor"
    password_file = "/run/brokerguard-jmx/jmx.password"
    ca_file = "/run/brokerguard-jmx/ca.pem"
    cert_file = "/run/brokerguard-jmx/agent.pem"
    key_file = "/run/brokerguard-jmx/agent.key"

    # A listener of the broker in the same pod. It adds consumer lag, restart checks and actions.
    [kafka]
    bootstrap = "127.0.0.1:9092"

    # The probes need this port. With `metrics = false`, it shows nothing about the broker.
    [prometheus]
    listen = "0.0.0.0:9405"
    metrics = false

    # [otlp]
    # endpoint = "http://collector.monitoring:4318"

    # [[route]]
    # alertmanager_urls = ["http://alertmanager.monitoring:9093"]
