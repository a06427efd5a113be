# The base models, downloaded and converted once for all analyse pods.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: erc-stream-models
spec:
  # Set storageClassName if the default class cannot be mounted on several nodes.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 15Gi}
