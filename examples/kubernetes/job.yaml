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
# A pod cannot see its node's labels without asking for them.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stage
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stage-reads-nodes
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stage-reads-nodes
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stage-reads-nodes }
subjects:
  - { kind: ServiceAccount, name: stage, namespace: default }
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
      serviceAccountName: stage
      initContainers:
        - name: locality
          image: kubectl # any image that has kubectl and sh
          imagePullPolicy: IfNotPresent
          command: [sh, -ec, 'kubectl get node "$NODE" --output jsonpath="$LABELS" >/node/locality']
          env:
            - name: NODE
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - name: LABELS # widest first. Put in your own label for racks; one that a node lacks is left out
              value: '{.metadata.labels.topology\.kubernetes\.io/zone}/{.metadata.labels.rack}'
          volumeMounts:
            - { name: node, mountPath: /node }
      containers:
        - name: weightcast
          image: weightcast
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -ec
            - WEIGHTCAST_LOCALITY=$(cat /node/locality) exec weightcast "$@"
            - sh
          args:
            - pull
            - hf://openai-community/gpt2
            - /models/gpt2
            - --world-size=4
            - --coordinator=stage-0.stage,stage # a late pod asks any other if the first is gone
            - --or-alone # for a pod that comes after the others have ended
            - --join-timeout=300
            - --allow-partial
          env:
            - name: WEIGHTCAST_TOKEN
              valueFrom:
                secretKeyRef: { name: weightcast, key: token }
          volumeMounts:
            - { name: models, mountPath: /models }
            - { name: node, mountPath: /node }
      volumes:
        - { name: node, emptyDir: {} }
        - name: models
          hostPath: { path: /var/lib/models, type: DirectoryOrCreate }
