# A cluster of three nodes. Push the image of the Dockerfile to your registry, name it below, and then:
#
#   kubectl create secret generic leveret --from-literal=cluster-secret=$(openssl rand -hex 32) --from-literal=password=secret
#   kubectl apply -f server/packaging/kubernetes.yml
#
# Clients connect to leveret:5672 as `app`.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: leveret
spec:
  replicas: 3
  serviceName: leveret-nodes
  # No node is ready without a majority, so none may wait for the one before it.
  podManagementPolicy: Parallel
  # An update gives each restarted node this long to catch up before it stops the next.
  minReadySeconds: 30
  selector:
    matchLabels: { app.kubernetes.io/name: leveret }
  template:
    metadata:
      labels: { app.kubernetes.io/name: leveret }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "15692" }
    spec:
      # The variables for the service `leveret` would look like misspelt settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app.kubernetes.io/name: leveret }
      containers:
        - name: leveret
          image: leveret
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - { name: LEVERET_DATA_DIR, value: /var/lib/leveret/data }
            - { name: LEVERET_CLUSTER, value: "0.0.0.0:25672" }
            - { name: LEVERET_CLUSTER_ADVERTISE, value: "$(POD_NAME).leveret-nodes:25672" }
            # These are the founders. Further replicas join through them.
            - name: LEVERET_PEERS
              value: leveret-0.leveret-nodes:25672,leveret-1.leveret-nodes:25672,leveret-2.leveret-nodes:25672
            - name: LEVERET_CLUSTER_SECRET
              valueFrom: { secretKeyRef: { name: leveret, key: cluster-secret } }
            - { name: LEVERET_DEFAULT_USER, value: app }
            - name: LEVERET_DEFAULT_PASS
              valueFrom: { secretKeyRef: { name: leveret, key: password } }
          ports:
            - { name: amqp, containerPort: 5672 }
            - { name: http, containerPort: 15672 }
            - { name: metrics, containerPort: 15692 }
            - { name: cluster, containerPort: 25672 }
          # There is no liveness probe, since a restart does not help a node that lacks a majority.
          readinessProbe:
            exec: { command: [leveret, health] }
            periodSeconds: 5
            timeoutSeconds: 6
            failureThreshold: 1
          # The number of shards and the memory limit follow these.
          resources:
            limits: { cpu: "2", memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/leveret }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
# The nodes' names for each other, which they need before they are ready.
apiVersion: v1
kind: Service
metadata:
  name: leveret-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: leveret }
  ports:
    - { name: cluster, port: 25672 }
    - { name: metrics, port: 15692 }
---
# For clients. It leaves out a node that is not ready.
apiVersion: v1
kind: Service
metadata:
  name: leveret
spec:
  selector: { app.kubernetes.io/name: leveret }
  ports:
    - { name: amqp, port: 5672 }
    - { name: http, port: 15672 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: leveret
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: leveret }
