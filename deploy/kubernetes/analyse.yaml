apiVersion: apps/v1
kind: Deployment
metadata:
  name: erc-stream-analyse
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: erc-stream, app.kubernetes.io/component: analyse}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: erc-stream, app.kubernetes.io/component: analyse}
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: erc-stream:0.1.0-cpu
          args: [worker, --stage, analyse]
          envFrom:
            - configMapRef: {name: erc-stream}
            - secretRef: {name: erc-stream}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2, failureThreshold: 30}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5}
          resources:
            requests: {cpu: "2", memory: 3Gi}
            # On a GPU node, use the -gpu image and add nvidia.com/gpu: 1. The worker detects the device.
            limits: {memory: 5Gi}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: models, mountPath: /cache}
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: models, persistentVolumeClaim: {claimName: erc-stream-models}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: erc-stream-analyse
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: erc-stream-analyse}
  minReplicas: 2
  # Workers beyond ERC_PARTITIONS would be assigned no partition.
  maxReplicas: 12
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: erc-stream-analyse
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: erc-stream, app.kubernetes.io/component: analyse}
