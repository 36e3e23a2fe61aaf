# Replicas of one model behind a load balancer. docs/cluster.md says what must exist first.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sconce
spec:
  replicas: 3
  selector:
    matchLabels: { app: sconce }
  template:
    metadata:
      labels: { app: sconce }
    spec:
      # Longer than the pause below and the server's --grace together.
      terminationGracePeriodSeconds: 45
      containers:
        - name: sconce
          image: sconce
          imagePullPolicy: IfNotPresent
          args: [serve, --host, 0.0.0.0, -m, /models/model.gguf]
          env:
            - name: SCONCE_API_KEY
              valueFrom:
                secretKeyRef: { name: sconce, key: api-key }
          ports:
            - { name: http, containerPort: 8080 }
          # /health is 503 while the model loads, which is no reason for a restart.
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
          livenessProbe:
            tcpSocket: { port: http }
            initialDelaySeconds: 30
          lifecycle:
            # The balancer must stop sending before the port closes.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            limits: { nvidia.com/gpu: 1 }
          volumeMounts:
            - { name: models, mountPath: /models, readOnly: true }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: sconce-models, readOnly: true }
---
apiVersion: v1
kind: Service
metadata:
  name: sconce
spec:
  type: LoadBalancer
  # A chat that stays on one replica reuses its prefix.
  sessionAffinity: ClientIP
  selector: { app: sconce }
  ports:
    - { name: http, port: 80, targetPort: http }
---
# For the Prometheus operator.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: sconce
spec:
  selector:
    matchLabels: { app: sconce }
  podMetricsEndpoints:
    - port: http
      path: /metrics
      authorization:
        credentials: { name: sconce, key: api-key }
