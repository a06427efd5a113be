# All of a call must reach the same replica: read docs/gateway.md before adding more.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: erc-stream-gateway
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: erc-stream, app.kubernetes.io/component: gateway}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: erc-stream, app.kubernetes.io/component: gateway}
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: gateway
          image: erc-stream:0.1.0-edge
          args: [gateway, --host=0.0.0.0]
          env:
            - name: ERC_KAFKA
              valueFrom: {secretKeyRef: {name: erc-stream, key: ERC_KAFKA}}
            - name: ERC_METRICS_TOKEN
              valueFrom: {secretKeyRef: {name: erc-stream, key: ERC_METRICS_TOKEN, optional: true}}
          envFrom:
            - configMapRef: {name: erc-stream}
            - secretRef: {name: erc-stream-gateway}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          ports:
            - {name: http, containerPort: 8081}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 30}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 10, failureThreshold: 6}
          # Not /readyz: calls are accepted and buffered during a Kafka outage, and phone systems do not retry.
          readinessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: erc-stream-gateway
spec:
  selector: {app.kubernetes.io/name: erc-stream, app.kubernetes.io/component: gateway}
  ports:
    - {name: http, port: 80, targetPort: http}
