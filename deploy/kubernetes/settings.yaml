# ERC_KAFKA, ERC_REDIS and ERC_METRICS_TOKEN come from a Secret named erc-stream: see docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: erc-stream
data:
  ERC_PARTITIONS: "12"
  ERC_METRICS_HOST: 0.0.0.0
  ERC_METRICS_PORT: "9464"
