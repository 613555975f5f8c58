apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: nerite
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  # Not selected automatically: an InferenceService asks for it with `runtime: nerite`.
  supportedModelFormats:
    - {name: triton, version: "2"}
    - {name: onnx, version: "1"}
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: nerite:0.2.0
      args:
        - --model-repository=/mnt/models
        - --http-port=8080
        - --grpc-port=9000
        - --shutdown-delay-secs=5
        - --exit-timeout-secs=20
        - --log-format=json
      # The ports are open while the models load, so KServe's own TCP probe would pass too early.
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {cpu: "1", memory: 2Gi}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
