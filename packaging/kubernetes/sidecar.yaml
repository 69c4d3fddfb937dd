# A patch that adds the agent to the StatefulSet of your brokers. See docs/containers.md.
# Change the lines that are marked "Yours".
spec:
  template:
    spec:
      # To attach, and to tell how the broker died, the new containers must see its process.
      shareProcessNamespace: true
      containers:
        # Yours: the broker's container. It is named only so that it stays the first.
        - name: kafka

        # Starts secure JMX in the broker. It has no config, and takes no requests from the agent.
        - name: brokerguard-attach
          image: localhost/brokerguard:0.1.0 # Yours
          args: [attach, --watch, --agent-dir, /run/brokerguard-jmx]
          securityContext:
            runAsUser: 1000 # Yours: the broker's user
            runAsGroup: 1000 # Yours: the broker's group
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          resources:
            requests: { cpu: 5m, memory: 16Mi }
            limits: { memory: 128Mi }
          volumeMounts:
            - { name: brokerguard-jmx-broker, mountPath: /etc/brokerguard-jmx }
            - { name: brokerguard-jmx-agent, mountPath: /run/brokerguard-jmx }

        - name: brokerguard
          image: localhost/brokerguard:0.1.0 # Yours
          args: [run]
          securityContext:
            runAsUser: 65532
            runAsGroup: 65532
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          ports:
            - { name: brokerguard, containerPort: 9405 }
          # No probe fails because of the broker. The first allows for compiling your own plugins.
          startupProbe:
            httpGet: { path: /livez, port: 9405 }
            periodSeconds: 2
            failureThreshold: 210
          livenessProbe:
            httpGet: { path: /livez, port: 9405 }
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: 9405 }
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: { cpu: 20m, memory: 64Mi }
            # Nearly all of this is for the child process that compiles a plugin.
            limits: { memory: 1280Mi }
          volumeMounts:
            - { name: brokerguard-config, mountPath: /etc/brokerguard, readOnly: true }
            - { name: brokerguard-jmx-agent, mountPath: /run/brokerguard-jmx, readOnly: true }
            - { name: brokerguard-run, mountPath: /run/brokerguard }
            - { name: brokerguard-state, mountPath: /var/lib/brokerguard }
            # Yours: each volume with a log dir, at the broker's path. The agent measures its free space.
            - { name: data, mountPath: /var/lib/kafka, readOnly: true }
      volumes:
        - { name: brokerguard-config, configMap: { name: brokerguard } }
        - { name: brokerguard-jmx-broker, emptyDir: { medium: Memory } }
        - { name: brokerguard-jmx-agent, emptyDir: { medium: Memory } }
        - { name: brokerguard-run, emptyDir: { medium: Memory } }
        # It is lost with the pod. A persistent volume keeps the history and the open alerts.
        - { name: brokerguard-state, emptyDir: {} }
