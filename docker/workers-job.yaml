# Shares a fast sync among three pods. Needs the image and the Secret of kubernetes.yaml. See docs/scaling.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: blockhaul-blue-load
  labels:
    app.kubernetes.io/name: blockhaul
    app.kubernetes.io/instance: blue-load
spec:
  # With no count of completions, a pod that succeeds means that the work is done. None does before it is.
  parallelism: 3
  backoffLimit: 20
  podFailurePolicy:
    rules:
      # Wrong settings do not get better.
      - action: FailJob
        onExitCodes:
          operator: In
          values: [2]
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: blockhaul
        app.kubernetes.io/instance: blue-load
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: blockhaul
          # Replace with your own.
          image: registry.example/blockhaul:0.1.0
          args: [sync, --worker, --fast-sync-only]
          envFrom:
            - secretRef:
                name: blockhaul
          env:
            - name: DATABASE_SCHEMA
              value: blue
            - name: HTTP_ADDR
              value: 0.0.0.0:9464
            - name: LOG_FORMAT
              value: json
            # For each pod: the database's cores, divided by the parallelism.
            - name: DATABASE_WRITERS
              value: "2"
            - name: BLOCK_BUFFER_MB
              value: "512"
          ports:
            - name: http
              containerPort: 9464
          resources:
            requests:
              cpu: "2"
              memory: 1Gi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
