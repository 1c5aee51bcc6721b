# docs/kubernetes.md explains these, and values.schema.json checks them.

image:
  # Required: the image that you built and pushed, with a tag or a digest.
  repository: ""
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Not used under autoscaling.
replicaCount: 2

models:
  # A path in the container, or an s3://, gs:// or as:// URL.
  repository: /models
  # A volume to mount at /models, such as {persistentVolumeClaim: {claimName: models}}.
  volume: {}
  # For the mount, and for a claim that has no readOnly of its own.
  readOnly: true
  # none, poll, explicit or on-demand.
  controlMode: none
  # What explicit and on-demand load at start.
  load: []
  # For on-demand, such as 3Gi. Keep it below the memory limit.
  memoryBudget: ""

snapshots:
  # emptyDir: each pod builds its own, which outlast a restart of its container.
  # persistent: a StatefulSet with a claim for each pod, so that they outlast the pod too.
  # image: only those baked into the image. none: no snapshots.
  storage: emptyDir
  # Not used by image and none. A build needs free room for four times its model as well.
  maxSize: 16Gi
  # For persistent. Models from a bucket are kept on the claim too.
  claimSize: 32Gi
  storageClassName: ""

runtimes:
  # If true, each pod downloads the runtimes and requirements.txt files that its models
  # need, in place of those in the image.
  install: false

# More flags of `neso serve`. They come last, so they win. The ports and the drain have values of their own.
extraArgs: []
env: []
envFrom: []
# default, ISO8601 or json.
logFormat: json

listen:
  # "::" on a cluster with IPv6.
  host: 0.0.0.0
  http: 8000
  grpc: 8001
  metrics: 8002

service:
  type: ClusterIP
  annotations: {}
  httpPort: 8000
  grpcPort: 8001

sequences:
  # Sends all connections from one client address to one pod, which has its sequences' state.
  affinity: false
  affinityTimeoutSeconds: 10800

apiKeys:
  # A Secret that has a file of API keys under `key`.
  secretName: ""
  key: keys
  # The entry of that Secret that has one bare key with the right `read`, for the ServiceMonitor.
  metricsKey: ""

tls:
  # A Secret with tls.crt and tls.key.
  secretName: ""
  # A Secret with ca.crt. Clients then need a certificate that it signed.
  clientCASecretName: ""
  # The ports to leave in plain text: http, grpc or metrics.
  except: [metrics]

probes:
  # How long the models may take to load.
  startupSeconds: 600
  # If true, one model that is down makes the pod unready for all.
  strictReadiness: false

drain:
  # How long a stopping pod still takes requests, while proxies learn of it and clients move.
  delaySeconds: 10
  # How long accepted requests and sequences may then take.
  timeoutSeconds: 30

# With no CPU limit, the models get as many threads as the request has CPUs.
resources:
  requests:
    cpu: 2
    memory: 4Gi
  limits:
    memory: 4Gi

# /dev/shm, for PyTorch and NCCL. What is in use counts against the memory limit.
sharedMemorySize: 1Gi

gpu:
  # Cards for each pod, which then tolerates a taint named after the resource.
  count: 0
  resourceName: nvidia.com/gpu
  runtimeClassName: ""

# Not used by a StatefulSet, which replaces one pod at a time.
rollingUpdate:
  maxSurge: 1
  maxUnavailable: 0

disruptionBudget:
  enabled: true
  maxUnavailable: 1

serviceMonitor:
  enabled: false
  interval: 15s
  # Those that your Prometheus selects by.
  labels: {}
  # Needed if the metrics port has TLS.
  tlsConfig: {}

autoscaling:
  enabled: false
  # keda, or prometheus-adapter with the rule in deploy/monitoring.
  provider: keda
  # For keda, such as http://prometheus-operated.monitoring:9090.
  prometheusAddress: ""
  minReplicas: 2
  maxReplicas: 10
  # The mean wait for an instance. Keep it well above the models' batching delays.
  targetQueueMilliseconds: 50
  # Queue time soars near saturation, so the steps up are bounded.
  behavior:
    scaleUp:
      policies:
        - {type: Percent, value: 100, periodSeconds: 60}
    scaleDown:
      stabilizationWindowSeconds: 300
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}

serviceAccount:
  create: true
  name: ""
  # For a cloud's workload identity.
  annotations: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  # Otherwise each mount makes the snapshots writable by the group, and Neso refuses them.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# If empty, pods prefer different nodes.
topologySpreadConstraints: []
initContainers: []
extraVolumes: []
extraVolumeMounts: []
