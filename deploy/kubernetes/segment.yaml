apiVersion: apps/v1
kind: Deployment
metadata:
  name: erc-stream-segment
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: erc-stream, app.kubernetes.io/component: segment}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: erc-stream, app.kubernetes.io/component: segment}
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: erc-stream:0.1.0-cpu
          args: [worker, --stage, segment]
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
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: scratch, mountPath: /tmp, subPath: tmp}
            - {name: scratch, mountPath: /cache, subPath: cache}
      volumes:
        - {name: scratch, emptyDir: {}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: erc-stream-segment
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: erc-stream-segment}
  minReplicas: 2
  # Workers beyond ERC_PARTITIONS would be assigned no partition.
  maxReplicas: 6
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: erc-stream-segment
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: erc-stream, app.kubernetes.io/component: segment}
