# Brokers as they are before the agent is added. Both pass the "restricted" standard for pods.
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: kafka }
spec:
  serviceName: kafka
  selector: { matchLabels: { app: kafka } }
  template:
    metadata: { labels: { app: kafka } }
    spec:
      containers:
        - name: kafka
          image: localhost/kafka
          args: [/mnt/start-broker, /var/lib/kafka/data]
          securityContext:
            runAsUser: 1000
            runAsGroup: 1000
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts: [{ name: data, mountPath: /var/lib/kafka }]
      volumes: [{ name: data, emptyDir: {} }]
---
# The labels, the user and the volumes are those that Strimzi gives a node with two disks.
apiVersion: v1
kind: PodTemplate
metadata: { name: strimzi-node }
template:
  metadata:
    labels: { strimzi.io/kind: Kafka, strimzi.io/component-type: kafka }
  spec:
    containers:
      - name: kafka
        image: localhost/kafka
        args: [/mnt/start-broker, "/var/lib/kafka/data-0/kafka-log1,/var/lib/kafka/data-1/kafka-log1"]
        securityContext:
          runAsUser: 1001
          runAsGroup: 0
          runAsNonRoot: true
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: { drop: [ALL] }
          seccompProfile: { type: RuntimeDefault }
        volumeMounts:
          - { name: data-0, mountPath: /var/lib/kafka/data-0 }
          - { name: data-1, mountPath: /var/lib/kafka/data-1 }
          - { name: strimzi-tmp, mountPath: /tmp }
    volumes:
      - { name: data-0, emptyDir: {} }
      - { name: data-1, emptyDir: {} }
      - { name: strimzi-tmp, emptyDir: { medium: Memory } }
