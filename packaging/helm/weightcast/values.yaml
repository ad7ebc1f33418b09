# examples/kubernetes/Dockerfile builds the image. Push it where your nodes can pull it.
image:
  repository: weightcast
  tag: latest
  pullPolicy: IfNotPresent
imagePullSecrets: []

cache:
  # On each node, and best on a disk of its own. A folder takes one agent, so a second release needs
  # another. It outlives the pods and `helm uninstall`. Pod Security admits a hostPath only in a
  # namespace whose level is `privileged`.
  hostPath: /var/lib/weightcast
  # The kubelet does not count this folder as the pod's, and evicts pods when its own disk is 85 to
  # 90% full. If the two share a disk, stay well below that. On a disk of its own, "" takes all but
  # a tenth.
  size: 100G
  # The kubelet makes a missing folder for root alone, and fsGroup does not apply to a hostPath.
  #   true:  an init container gives the folder to `user`. It is the only thing that runs as root,
  #          it has only CAP_CHOWN, and it refuses a folder of another user's that is not empty.
  #   false: nothing runs as root, and you make the folder on every node beforehand:
  #          install -d -o 65532 -g 65532 /var/lib/weightcast
  chown: true

# The agent's user and group.
user: 65532

# Prefixes of the sources that may be asked for, such as hf://my-org/ or s3://models/. With none,
# that is all of hf://.
allow: []

# Pods reach the agent of their own node at the Service that is named after the release, which has
# internalTrafficPolicy: Local. A hostPort would do that too, but it would open the ports to the
# nodes' whole network, and every pod would need its node's address in place of one fixed name.
# With either, a pod cannot connect while its node has no agent that is ready.
port: 18080

hub:
  # Serves Hugging Face's clients, which have no weightcast token. So any pod that can reach this
  # port can read the public repositories that `allow` admits. For others it needs a Hub token of its own.
  enabled: true
  port: 8090
  # In the pod. Where Services have IPv6 addresses, write "::".
  address: 0.0.0.0
  # The agents' own HF_ENDPOINT, for a mirror.
  upstream: ""

# Encrypts the agent's port, but not the Hub's.
tls: false

token:
  # A Secret in the release's namespace, with the key `token`. Without one, the chart makes a token
  # and keeps it across upgrades and `helm uninstall`. For that it has to read the cluster, so name
  # a Secret if you use `helm template` or Argo CD: they would make another token each time.
  existingSecret: ""

locality:
  # The labels that say where a node stands, widest first, such as [topology.kubernetes.io/zone, rack].
  # A pod cannot see them without asking, so this adds an init container that may read nodes.
  nodeLabels: []
  # Any image that has kubectl and sh.
  image: kubectl

# For the agent, as in a container: HF_TOKEN, AWS_REGION, HTTPS_PROXY and the like.
env: []
envFrom: []
# More options of `weightcast agent`, such as --verbose or --compress=never.
extraArgs: []

resources:
  requests:
    cpu: 100m
    memory: 512Mi
  # The agent's own memory stays under 512 MiB. The rest is for the page cache, which counts
  # against the limit, and saves reading from the disk what has just arrived. A limit on the CPU
  # would hold up every pod that waits for a model.
  limits:
    memory: 2Gi

# Every node whose pods use the cache needs an agent.
nodeSelector: {}
affinity: {}
tolerations:
  - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
  - { key: amd.com/gpu, operator: Exists, effect: NoSchedule }
priorityClassName: ""

# How many agents an upgrade stops at once, as a number or a percentage.
maxUnavailable: 1

# Adds the prometheus.io annotations, for /metrics.
prometheusAnnotations: false
podAnnotations: {}
