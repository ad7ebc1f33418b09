# Two ways for a pod to get a model through the cache on its own node. Either is enough.
# First install the agents:
#   helm install weightcast packaging/helm/weightcast --namespace weightcast --create-namespace
# Helm then says how to copy the token to this pod's namespace. Only the first way needs it.
apiVersion: v1
kind: Pod
metadata:
  name: cached-model
spec:
  # While the node's agent is being replaced, a container may fail, and has to try again.
  restartPolicy: OnFailure
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    runAsGroup: 1000
    seccompProfile: { type: RuntimeDefault }
  initContainers:
    # The files are in /models/gpt2 before the other containers start.
    - name: pull
      image: weightcast
      imagePullPolicy: IfNotPresent
      args: [pull, "hf://openai-community/gpt2", /models/gpt2, --via=weightcast.weightcast.svc]
      env:
        - name: WEIGHTCAST_TOKEN
          valueFrom:
            secretKeyRef: { name: weightcast, key: token }
        # A pull that cannot use its agent turns to this endpoint, and so ends up with the agent's
        # successor. Leave it out, and such a pull goes to the Hub itself.
        - { name: HF_ENDPOINT, value: "http://weightcast.weightcast.svc:8090" }
      securityContext: &confined
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: models, mountPath: /models }
  containers:
    # Hugging Face's own clients need only HF_ENDPOINT.
    - name: model
      image: huggingface-hub # any image that has huggingface_hub
      imagePullPolicy: IfNotPresent
      command: [hf, download, openai-community/gpt2]
      env:
        - { name: HF_ENDPOINT, value: "http://weightcast.weightcast.svc:8090" }
        - { name: HF_HOME, value: /models/huggingface }
      securityContext: *confined
      volumeMounts:
        - { name: models, mountPath: /models }
  volumes:
    - { name: models, emptyDir: {} }
