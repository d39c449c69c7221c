# Needs an image built from docker/Dockerfile, and a Secret named blockhaul-export with DATABASE_URL, PGPASSWORD,
# AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and ALERT_WEBHOOK_URL if wanted. See docs/exporting.md.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: blockhaul-export
  labels:
    app.kubernetes.io/name: blockhaul-export
spec:
  schedule: "5 * * * *"
  # A second export would be refused by the destination's lock, and count as a failure.
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # The next run goes on from whatever this one left.
      backoffLimit: 0
      # Only a backstop: --deadline ends the run first, and cleanly.
      activeDeadlineSeconds: 3480
      template:
        metadata:
          labels:
            app.kubernetes.io/name: blockhaul-export
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: export
              # Replace with your own, and the bucket too.
              image: registry.example/blockhaul:0.1.0
              args: [export, --to, "s3://example-bucket/chains", --deadline, 55m, --writers, "4", --json]
              envFrom:
                - secretRef:
                    name: blockhaul-export
              env:
                - name: DATABASE_SCHEMA
                  value: blue
                - name: AWS_REGION
                  value: us-east-1
                - name: LOG_FORMAT
                  value: json
              resources:
                # Memory follows --writers; change them together.
                requests:
                  cpu: "1"
                  memory: 1Gi
                limits:
                  memory: 1Gi
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
