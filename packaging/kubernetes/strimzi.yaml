# Strimzi's pod template takes no containers, so Kubernetes adds them as each Kafka pod is created.
# Apply this in the namespace of your Kafka. See docs/containers.md. Change the lines that are marked "Yours".

# What is added. sidecar.yaml explains the same settings.
apiVersion: v1
kind: PodTemplate
metadata:
  name: brokerguard
template:
  spec:
    containers:
      - name: brokerguard-attach
        image: localhost/brokerguard:0.1.0 # Yours
        args: [attach, --watch, --agent-dir, /run/brokerguard-jmx]
        securityContext:
          # Those of Strimzi's image. Yours, if your pod template sets others.
          runAsUser: 1001
          runAsGroup: 0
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
          # The broker's group, which may write to the data volume.
          runAsGroup: 0
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: { drop: [ALL] }
          seccompProfile: { type: RuntimeDefault }
        ports:
          - { name: brokerguard, containerPort: 9405 }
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
          limits: { memory: 1280Mi }
        # The policy adds the state folder.
        volumeMounts:
          - { name: brokerguard-config, mountPath: /etc/brokerguard, readOnly: true }
          - { name: brokerguard-jmx-agent, mountPath: /run/brokerguard-jmx, readOnly: true }
          - { name: brokerguard-run, mountPath: /run/brokerguard }
    volumes:
      - { name: brokerguard-config, configMap: { name: brokerguard } }
      - { name: brokerguard-jmx-broker, emptyDir: { medium: Memory } }
      - { name: brokerguard-jmx-agent, emptyDir: { medium: Memory } }
      - { name: brokerguard-run, emptyDir: { medium: Memory } }
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: brokerguard
spec:
  # A mistake here leaves a broker without its agent, and never without its pod.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  paramKind: { apiVersion: v1, kind: PodTemplate }
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods] }
    objectSelector:
      matchLabels: { strimzi.io/kind: Kafka, strimzi.io/component-type: kafka }
  matchConditions:
    - name: has-no-agent
      expression: "!object.spec.containers.exists(it, it.name == 'brokerguard')"
  variables:
    - name: data
      expression: object.spec.volumes.map(it, it.name).filter(name, name.matches('^data(-[0-9]+)?$'))
  mutations:
    # Of each data volume, the agent gets only a folder of its own, beside the log dir. That is enough
    # to measure the disk, and it shows no record. The first also holds its state, which so outlasts the pod.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: 'add', path: '/spec/shareProcessNamespace', value: true}]
          + params.template.spec.volumes.map(it, JSONPatch{op: 'add', path: '/spec/volumes/-', value: it})
          + params.template.spec.containers.map(it, JSONPatch{op: 'add', path: '/spec/containers/-', value: it})
          + variables.data.map(name, JSONPatch{
              op: 'add',
              path: '/spec/containers/'
                + string(size(object.spec.containers) + size(params.template.spec.containers) - 1)
                + '/volumeMounts/-',
              value: {
                'name': string(name),
                'subPath': 'brokerguard',
                'mountPath': name == variables.data[0] ? '/var/lib/brokerguard' : '/mnt/' + name
              }
            })
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: brokerguard
spec:
  policyName: brokerguard
  # It is looked up in the pod's namespace. A namespace without it is left alone.
  paramRef: { name: brokerguard, parameterNotFoundAction: Allow }
