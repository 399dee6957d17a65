apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - gateway.yaml

# The name carries a hash of the file, so a change to it rolls the replicas.
configMapGenerator:
  - name: paceline
    files: [paceline.yaml]

images:
  - name: paceline
    newTag: 0.1.0
