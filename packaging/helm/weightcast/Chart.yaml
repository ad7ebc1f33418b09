apiVersion: v2
name: weightcast
description: A cache of model weights on every node, which reads the origin once for the cluster
version: 0.2.0
# From this version on, internalTrafficPolicy cannot be turned off.
kubeVersion: ">=1.26.0-0"
