# Only what no single host can know. The agents tell the rest themselves. See docs/fleet.md.
# The labels `cluster`, `team` and `severity` are those that ../alertmanager.yml routes by.
#
# A host that dies cannot mark the end of its series, and Prometheus shows their last values for
# 5 minutes. So a rule that must not count them asks for a point in the last minute, with `[1m]`.

groups:
  - name: brokerguard-agents
    rules:
      # 0 for a node that was heard from in the last day, and is not now.
      # An agent that has never reached its node has no id, and is no node yet.
      - record: node:brokerguard_reporting:bool
        expr: |
          group by (kafka_cluster_id, kafka_node_id) (last_over_time(brokerguard_health{kafka_node_id!=""}[1m]))
          or 0 * group by (kafka_cluster_id, kafka_node_id) (last_over_time(brokerguard_health{kafka_node_id!=""}[1d]))

      - alert: BrokerguardAgentSilent
        expr: |
          node:brokerguard_reporting:bool == 0
          and on (kafka_cluster_id) node:brokerguard_reporting:bool == 1
        for: 10m
        labels: &ticket
          severity: warning
          team: platform
          cluster: "{{ $labels.kafka_cluster_id }}"
        annotations:
          summary: "The agent of node {{ $labels.kafka_node_id }} is silent"
          description: "Run `brokerguard status` on its host, and check the host's clock."

      - alert: BrokerguardClusterSilent
        expr: max by (kafka_cluster_id) (node:brokerguard_reporting:bool) == 0
        for: 5m
        labels: &page
          severity: critical
          team: platform
          cluster: "{{ $labels.kafka_cluster_id }}"
        annotations:
          summary: "Every agent of the cluster is silent"
          description: "Check the Collector, and then the hosts."

      - alert: BrokerguardNoData
        expr: absent(node:brokerguard_reporting:bool)
        for: 10m
        labels: {severity: warning, team: platform}
        annotations:
          summary: "No agent has been heard from for a day, or ever"
          description: "Check that the Collector writes to Prometheus, and that it sets kafka_node_id."

      - alert: BrokerguardAgentMissing
        expr: |
          max by (kafka_cluster_id) (kafka_controller_broker_count{state="active"})
          - count by (kafka_cluster_id) (group by (kafka_cluster_id, kafka_node_id) (last_over_time(kafka_broker_state[1d])))
          > 0
        for: 1h
        labels: *ticket
        annotations:
          summary: "Brokers that no agent reports on: {{ $value }}"
          description: "Run an agent beside every broker."

      # The agent raises `notify-failing` itself, but that may have no way to anyone.
      # One failure that a retry mends has left the window before the wait is over.
      - alert: BrokerguardNotificationsFailing
        expr: sum by (kafka_cluster_id, kafka_node_id) (increase(brokerguard_notify_failures_total[5m])) > 0
        for: 10m
        labels: *ticket
        annotations:
          summary: "The agent of node {{ $labels.kafka_node_id }} fails to deliver alerts"
          description: "Run `brokerguard status` on its host. It shows the receiver's error."

      # `notify-failing` is itself critical when pages are at stake, so it does not count here.
      - alert: BrokerguardPageUndelivered
        expr: |
          group by (kafka_cluster_id, kafka_node_id) (brokerguard_finding{severity="critical",rule!="notify-failing"} > 0)
          and on (kafka_cluster_id, kafka_node_id) increase(brokerguard_notify_failures_total[2m]) > 0
          unless on (kafka_cluster_id, kafka_node_id) increase(brokerguard_notify_sent_total[2m]) > 0
        for: 5m
        labels: *page
        annotations:
          summary: "Node {{ $labels.kafka_node_id }} has a critical finding, and its agent reaches nobody"
          description: "Run `brokerguard status` on its host."

  - name: brokerguard-controller
    rules:
      # A node counts only while it is up.
      - record: cluster:kafka_controller_active:sum
        expr: |
          sum by (kafka_cluster_id) (kafka_controller_active_count and on (kafka_cluster_id, kafka_node_id) last_over_time(kafka_broker_up[1m]) == 1)
          or 0 * group by (kafka_cluster_id) (last_over_time(kafka_controller_active_count[1d]))

      # An active controller that is merely unwatched must not page. Under KRaft, it would keep the
      # metadata fresh. Under ZooKeeper there is no such sign, so every broker must have answered.
      - alert: KafkaNoActiveController
        expr: |
          cluster:kafka_controller_active:sum == 0
          and (
            min by (kafka_cluster_id) (last_over_time(kafka_metadata_lag_time_seconds[1m])) > 30
            or (
              count by (kafka_cluster_id) (last_over_time(kafka_controller_active_count[1m]))
              == count by (kafka_cluster_id) (last_over_time(kafka_controller_active_count[1d]))
              unless on (kafka_cluster_id) kafka_metadata_lag_time_seconds
            )
          )
        for: 2m
        labels: *page
        annotations:
          summary: "The cluster has no active controller"
          description: "No leader can be elected. Bring back a majority of the controllers, or of ZooKeeper."

      # Longer than the last value of a host that has died counts.
      - alert: KafkaSeveralActiveControllers
        expr: cluster:kafka_controller_active:sum > 1
        for: 3m
        labels: *page
        annotations:
          summary: "{{ $value }} controllers say that they are the active one"
          description: "Look for a network split between them, and restart the one with the older epoch."

  - name: brokerguard-lag
    rules:
      # A topic's groups are spread over the brokers, and it counts once.
      - record: cluster:kafka_topic_lag_growing:count
        expr: sum by (kafka_cluster_id) (max by (kafka_cluster_id, topic) (kafka_topic_lag_growing))

      - alert: KafkaLagGrowingOnManyTopics
        expr: cluster:kafka_topic_lag_growing:count >= 5
        for: 15m
        labels: *ticket
        annotations:
          summary: "Consumer lag grows on {{ $value }} topics"
          description: "Look for a shared cause: a slow broker, a quota, or a service that the consumers all call."

  - name: brokerguard-balance
    rules:
      - record: node:kafka_load:sum
        labels: {measure: leaders}
        expr: sum by (kafka_cluster_id, kafka_node_id) (kafka_partition_leader_count)
      - record: node:kafka_load:sum
        labels: {measure: replicas}
        expr: sum by (kafka_cluster_id, kafka_node_id) (kafka_partition_count)
      - record: node:kafka_load:sum
        labels: {measure: traffic}
        expr: sum by (kafka_cluster_id, kafka_node_id) (rate(kafka_network_io_bytes_total[15m]))
      - record: node:kafka_load:sum
        labels: {measure: disk}
        expr: sum by (kafka_cluster_id, kafka_node_id) (kafka_topic_size_bytes)

      - record: cluster:kafka_load:spread
        expr: max without (kafka_node_id) (node:kafka_load:sum) - min without (kafka_node_id) (node:kafka_load:sum)
      - record: cluster:kafka_load:skew
        expr: cluster:kafka_load:spread / (avg without (kafka_node_id) (node:kafka_load:sum) > 0)

      # The floors keep a small or idle cluster quiet: 20 partitions, 10 MB/s and 100 GB.
      - alert: KafkaBrokersSkewed
        expr: |
          cluster:kafka_load:skew > 0.5
          and (
            cluster:kafka_load:spread{measure=~"leaders|replicas"} > 20
            or cluster:kafka_load:spread{measure="traffic"} > 10e6
            or cluster:kafka_load:spread{measure="disk"} > 100e9
          )
        for: 2h
        labels: *ticket
        annotations:
          summary: "The brokers differ in {{ $labels.measure }} by {{ $value | humanizePercentage }} of the mean"
          description: "Elect the preferred leaders. If that is not enough, reassign partitions."

  # Each is 1 while it is met and 0 while it is not. It is absent while nobody knows.
  - name: brokerguard-objectives
    rules:
      # No segment has waited more than 15 minutes for its upload.
      - record: cluster:kafka_objective_met:bool
        labels: {objective: copy-lag}
        expr: max by (kafka_cluster_id) (kafka_tiered_copy_lag_age_seconds) <= bool 900

      # No agent finds deletes stalled. Kafka's gauge of delete lag can stay behind on a former
      # leader, so it only shows that a cluster has tiered topics.
      - record: cluster:kafka_objective_met:bool
        labels: {objective: delete-lag}
        expr: |
          max by (kafka_cluster_id) (
            brokerguard_finding{policy="tiered-storage",rule="delete-stalled"}
            and on (kafka_cluster_id) kafka_tiered_delete_lag_bytes
          ) == bool 0

      # A quarter of all the disks together is free. Below that, moving partitions no longer helps.
      - record: cluster:kafka_objective_met:bool
        labels: {objective: headroom}
        expr: |
          sum by (kafka_cluster_id) (kafka_log_dir_usable_bytes) / sum by (kafka_cluster_id) (kafka_log_dir_capacity_bytes) >= bool 0.25

      # The aim is 99% of the time. This is six times the misses that allows, and not yet over.
      - alert: KafkaObjectiveAtRisk
        expr: |
          avg_over_time(cluster:kafka_objective_met:bool[6h]) < 0.94
          and avg_over_time(cluster:kafka_objective_met:bool[30m]) < 0.94
        for: 15m
        labels: *ticket
        annotations:
          summary: "The {{ $labels.objective }} objective is at risk"
          description: "The dashboards show which topics or brokers miss it."
