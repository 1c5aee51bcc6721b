# Replace NESO_IMAGE with the image that you built and pushed. See docs/kubernetes.md.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: neso
spec:
  # The storage holds a model repository, whatever its models' frameworks. An InferenceService
  # in the format triton gets this runtime only by naming it.
  supportedModelFormats:
    - {name: neso, version: "1", autoSelect: true}
    - {name: triton, version: "2"}
  protocolVersions: [v2, grpc-v2]
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  containers:
    - name: kserve-container
      image: NESO_IMAGE
      command: [neso]
      # Flags win over variables, so the NESO_HTTP_PORT that a Service may set changes nothing.
      args:
        - serve
        - --model-repository=/mnt/models
        - --host=0.0.0.0
        - --http-port=8080
        - --grpc-port=9000
        - --metrics-port=8002
        - --strict-readiness=false
        # Together within a pod's default 30 s of grace, which a runtime cannot change.
        - --drain-delay=5s
        - --exit-timeout-secs=20
        - --log-format=json
        - --snapshot-dir=/home/neso/snapshots
        - --offline
      env:
        - {name: HOME, value: /home/neso}
        - {name: USER, value: neso}
      # There is no probe: KServe's own waits for the port, which opens once the models have
      # loaded, and works for gRPC too.
      resources:
        requests: {cpu: "2", memory: 4Gi}
        limits: {cpu: "2", memory: 4Gi}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
        seccompProfile:
          type: RuntimeDefault
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        - {name: home, mountPath: /home/neso}
        - {name: shm, mountPath: /dev/shm}
  volumes:
    - {name: tmp, emptyDir: {}}
    - {name: home, emptyDir: {}}
    - {name: shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
