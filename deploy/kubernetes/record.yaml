# Starts once the Secret erc-stream-history exists. Delete this file to keep no history.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: erc-stream-record
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: erc-stream, app.kubernetes.io/component: record}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: erc-stream, app.kubernetes.io/component: record}
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: record
          image: erc-stream:0.1.0-edge
          args: [record]
          env:
            - name: ERC_KAFKA
              valueFrom: {secretKeyRef: {name: erc-stream, key: ERC_KAFKA}}
            - name: ERC_METRICS_TOKEN
              valueFrom: {secretKeyRef: {name: erc-stream, key: ERC_METRICS_TOKEN, optional: true}}
          envFrom:
            - configMapRef: {name: erc-stream}
            - secretRef: {name: erc-stream-history}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2, failureThreshold: 30}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
