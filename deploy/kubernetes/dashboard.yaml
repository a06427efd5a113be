# Each replica reads every event, so all replicas show the same calls.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: erc-stream-dashboard
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: erc-stream, app.kubernetes.io/component: dashboard}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: erc-stream, app.kubernetes.io/component: dashboard}
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: dashboard
          image: erc-stream:0.1.0-edge
          args: [dashboard, --host=0.0.0.0]
          env:
            - name: ERC_KAFKA
              valueFrom: {secretKeyRef: {name: erc-stream, key: ERC_KAFKA}}
            - name: ERC_METRICS_TOKEN
              valueFrom: {secretKeyRef: {name: erc-stream, key: ERC_METRICS_TOKEN, optional: true}}
          envFrom:
            - configMapRef: {name: erc-stream}
            - secretRef: {name: erc-stream-dashboard}
            - secretRef: {name: erc-stream-history, optional: true}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 30}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: erc-stream-dashboard
spec:
  selector: {app.kubernetes.io/name: erc-stream, app.kubernetes.io/component: dashboard}
  ports:
    - {name: http, port: 80, targetPort: http}
