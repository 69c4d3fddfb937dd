# Alertmanager 0.25 or later, for a fleet of brokerguard agents. See docs/alerts.md.
# Replace the receivers with your own, and add a route for each application team.

route:
  receiver: platform-tickets
  # Not by node or topic, so that 200 lagging topics on ten brokers are one message. Not by
  # severity, so that a finding which turns critical leaves no group empty and "resolved".
  group_by: [cluster, team, alertname, drill]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 4h
  routes:
    - matchers: ['team="payments"']
      receiver: payments

    - matchers: ['severity="critical"']
      receiver: platform-pager
      routes:
        # The broker's own agent has said why it is away, so there is nothing to wait for.
        - matchers: ['absence="page"', 'first_hand="true"']
          group_by: [cluster, team, broker, episode]
          group_wait: 1s
        # An agent with JMX alone cannot name the broker that is away. Give the others time to.
        - matchers: ['absence=~".+"', 'broker=""']
          group_wait: 1m
        # A second broker is a second page.
        - matchers: ['absence=~".+"']
          group_by: [cluster, team, broker]

inhibit_rules:
  # Every agent that reports a broker's absence also sends its page, with the same labels as all
  # the others do. So there is one page, whoever reports first and whoever is gone.
  - source_matchers: ['absence="page"']
    target_matchers: ['absence="report"']
    equal: [cluster, team, severity, broker]

  # Two agents can begin a page at the same moment.
  - source_matchers: ['absence="page"', 'first_hand="true"']
    target_matchers: ['absence="page"', 'first_hand=""']
    equal: [cluster, team, severity, broker]

  # A page that names the broker stands for one that does not.
  - source_matchers: ['absence="page"', 'broker=~".+"']
    target_matchers: ['absence=~".+"', 'broker=""']
    equal: [cluster, team, severity]

  # Healthy brokers churn and wait while another is away or slow.
  - source_matchers: ['rule=~"broker-down|broker-stuck|broker-slow|probe-failing|under-replicated"']
    target_matchers: ['symptom_of="peer"', 'severity!="critical"']
    equal: [cluster, team]

receivers:
  - name: platform-pager
    webhook_configs:
      - url: https://receiver.invalid/platform-pager

  - name: platform-tickets
    webhook_configs:
      - url: https://receiver.invalid/platform-tickets
        # A warning also ends when it turns critical, and that is no reason to close its ticket.
        send_resolved: false

  - name: payments
    webhook_configs:
      - url: https://receiver.invalid/payments
