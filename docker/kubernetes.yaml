# Needs an image built from docker/Dockerfile, and a Secret named blockhaul with RPC_URL, DATABASE_URL and PGPASSWORD.
# See docs/operations.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: blockhaul-blue
  labels:
    app.kubernetes.io/name: blockhaul
    app.kubernetes.io/instance: blue
spec:
  # A schema has one writer. A rolling update would wait for ever for a new pod that the old one locks out.
  replicas: 1
  strategy:
    type: Recreate
  # The largest value means no deadline. By default a backfill would count as a failed rollout after ten minutes.
  progressDeadlineSeconds: 2147483647
  selector:
    matchLabels:
      app.kubernetes.io/name: blockhaul
      app.kubernetes.io/instance: blue
  template:
    metadata:
      labels:
        app.kubernetes.io/name: blockhaul
        app.kubernetes.io/instance: blue
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: blockhaul
          # Replace with your own.
          image: registry.example/blockhaul:0.1.0
          args: [sync]
          envFrom:
            - secretRef:
                name: blockhaul
          env:
            - name: DATABASE_SCHEMA
              value: blue
            # Here, so that a Secret made from a .env file cannot move the probes' port.
            - name: HTTP_ADDR
              value: 0.0.0.0:9464
            - name: LOG_FORMAT
              value: json
            # The default follows this pod's cores, but the work is the database's: give its cores.
            - name: DATABASE_WRITERS
              value: "4"
            - name: BLOCK_BUFFER_MB
              value: "512"
          ports:
            - name: http
              containerPort: 9464
          # /health answers from the first moment, so no startup probe is needed.
          livenessProbe:
            httpGet:
              path: /health
              port: http
            timeoutSeconds: 5
            failureThreshold: 6
          # Ready means that the schema is complete, indexed and current, which takes hours at first.
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            timeoutSeconds: 5
          resources:
            # No CPU limit: a backfill uses what is idle. Memory is about twice BLOCK_BUFFER_MB; change them together.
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
---
# For Prometheus to find the pods of every schema.
apiVersion: v1
kind: Service
metadata:
  name: blockhaul
  labels:
    app.kubernetes.io/name: blockhaul
spec:
  clusterIP: None
  # The metrics matter most during the backfill, while the pod is not ready.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: blockhaul
  ports:
    - name: http
      port: 9464
      targetPort: http
