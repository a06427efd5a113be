apiVersion: batch/v1
kind: Job
metadata:
  name: erc-stream-topics
spec:
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: topics
          image: erc-stream:0.1.0-edge
          args: [topics]
          envFrom:
            - configMapRef: {name: erc-stream}
            - secretRef: {name: erc-stream}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
