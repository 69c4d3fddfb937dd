# An OpenTelemetry Collector between the agents and Prometheus. See docs/fleet.md.
# It is tested on release 0.165.0.

receivers:
  otlp:
    # To take other hosts' agents too, listen on another address, and add `tls` with `client_ca_file`.
    protocols:
      http:
        endpoint: 127.0.0.1:4318
      grpc:
        endpoint: 127.0.0.1:4317

processors:
  # What it refuses, an agent keeps and sends again.
  memory_limiter:
    check_interval: 1s
    limit_mib: 1024

exporters:
  prometheus:
    endpoint: 127.0.0.1:8889
    # A series that has stopped is served, with its last value, for this long.
    # Keep it at three or more of the agents' intervals.
    metric_expiration: 1m
    without_scope_info: true
    # The rules and the dashboards group by these two.
    resource_constant_labels:
      included: [kafka.cluster.id, kafka.node.id]

  # Findings and actions, a line each in the Collector's log. Put your log store here.
  debug:
    verbosity: normal

service:
  pipelines:
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [prometheus]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [debug]
