# Downloads a model once, onto the disks of four nodes. First make the token:
#   kubectl create secret generic weightcast --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: Service
metadata:
  name: stage
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: stage
---
apiVersion: batch/v1
kind: Job
metadata:
  name: stage
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    spec:
      subdomain: stage
      restartPolicy: OnFailure
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  job-name: stage
      containers:
        - name: weightcast
          image: weightcast
          imagePullPolicy: IfNotPresent
          args:
            - pull
            - hf://openai-community/gpt2
            - /models/gpt2
            - --world-size=4
            - --coordinator=stage-0.stage
            - --or-alone # for a pod that comes after the others have ended
            - --join-timeout=300
            - --allow-partial
          env:
            - name: WEIGHTCAST_TOKEN
              valueFrom:
                secretKeyRef: { name: weightcast, key: token }
          volumeMounts:
            - { name: models, mountPath: /models }
      volumes:
        - name: models
          hostPath: { path: /var/lib/models, type: DirectoryOrCreate }
