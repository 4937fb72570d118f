apiVersion: v1
kind: Service
metadata:
  name: flower
spec:
  selector: {app.kubernetes.io/name: flower}
  ports:
    - {name: http, port: 5555}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: flower
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: flower}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flower}
    spec:
      # The Service would set FLOWER_PORT=tcp://..., which Flower reads as its own option.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: flower
          image: celery-allot-example
          command: [celery, -A, app, flower, --address=0.0.0.0, --port=5555]
          env:
            - name: FLOWER_BASIC_AUTH
              valueFrom:
                secretKeyRef: {name: allot, key: flower-login}
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: allot, key: redis-password}
            - name: CELERY_BROKER_URL
              value: redis://:$(REDIS_PASSWORD)@redis:6379/0
            - name: CELERY_RESULT_BACKEND
              value: redis://:$(REDIS_PASSWORD)@redis:6379/1
          ports:
            - {name: http, containerPort: 5555}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          readinessProbe:
            httpGet: {path: /healthcheck, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthcheck, port: http}
            initialDelaySeconds: 60
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
