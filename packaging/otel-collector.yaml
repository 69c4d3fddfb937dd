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
  # A scrape would see only the latest point. This writes each one with its own time, so what an
  # agent queued during an outage fills the gap. Prometheus needs --web.enable-remote-write-receiver.
  prometheus_remote_write:
    http:
      endpoint: http://127.0.0.1:9090/api/v1/write
    # While Prometheus is away, requests wait here. Once this queue is full, they wait in the agents.
    retry_on_failure:
      max_interval: 15s
      max_elapsed_time: 0
    remote_write_queue:
      queue_size: 1000
    disable_scope_info: true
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
      exporters: [prometheus_remote_write]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [debug]
