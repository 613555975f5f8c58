apiVersion: apps/v1
kind: Deployment
metadata:
  name: nerite
spec:
  # The autoscaler sets the replicas.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8002"
    spec:
      # More than --shutdown-delay-secs and --exit-timeout-secs together.
      terminationGracePeriodSeconds: 50
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: nerite}
      containers:
        - name: nerite
          image: nerite
          args:
            - --model-repository=$(MODEL_REPOSITORY)
            - --repository-cache=/cache
            - --model-control-mode=poll
            - --repository-poll-secs=15
            # Every replica reads the same bucket, so one broken model must not take them all out.
            - --exit-on-error=false
            - --strict-readiness=false
            - --shutdown-delay-secs=10
            - --exit-timeout-secs=30
            - --log-format=json
          envFrom:
            - configMapRef: {name: nerite}
            - secretRef: {name: nerite-s3, optional: true}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          # The ports answer once the first models are loaded. This allows ten minutes for that.
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
