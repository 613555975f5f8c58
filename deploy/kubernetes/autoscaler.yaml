# The metric comes from the rule in ../prometheus-adapter.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: nerite
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: nerite}
  minReplicas: 3
  maxReplicas: 10
  metrics:
    - type: Pods
      pods:
        metric: {name: nerite_mean_queue_seconds}
        # Keep this well above the models' max_queue_delay_microseconds.
        target: {type: AverageValue, averageValue: 50m}
  behavior:
    # Queue time grows much faster than load, so its ratio to the target overstates the need.
    scaleUp:
      policies:
        - {type: Percent, value: 50, periodSeconds: 60}
