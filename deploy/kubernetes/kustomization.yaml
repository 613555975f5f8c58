apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
labels:
  - pairs: {app.kubernetes.io/name: nerite}
    includeSelectors: true
images:
  - {name: nerite, newTag: 0.2.0}
configMapGenerator:
  - name: nerite
    literals:
      - MODEL_REPOSITORY=s3://YOUR-BUCKET/models
      - AWS_EC2_METADATA_DISABLED=true
