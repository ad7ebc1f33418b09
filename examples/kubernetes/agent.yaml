# Lets any node pull from any other's /var/lib/models, as weightcast://NODE/models/NAME.
# It uses the token of job.yaml.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: weightcast-agent
spec:
  selector:
    matchLabels:
      app: weightcast-agent
  template:
    metadata:
      labels:
        app: weightcast-agent
    spec:
      hostNetwork: true
      containers:
        - name: agent
          image: weightcast
          imagePullPolicy: IfNotPresent
          args: [agent, --export, /models]
          env:
            - name: WEIGHTCAST_TOKEN
              valueFrom:
                secretKeyRef: { name: weightcast, key: token }
          ports:
            - { name: agent, containerPort: 18080 }
          readinessProbe:
            httpGet: { path: /healthz, port: agent }
          volumeMounts:
            - { name: models, mountPath: /models, readOnly: true }
      volumes:
        - name: models
          hostPath: { path: /var/lib/models, type: DirectoryOrCreate }
