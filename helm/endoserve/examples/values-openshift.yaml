# OpenShift, with the NVIDIA GPU Operator. Replace the registry and the host names.
registry: image-registry.openshift-image-registry.svc:5000/endoserve
# The restricted-v2 SCC assigns the ids from the project's range.
podSecurityContext: {runAsUser: null, runAsGroup: null, fsGroup: null}
# OpenShift converts each Ingress to a Route.
ingress:
  grpc:
    host: endoserve.apps.cluster.example
    annotations: {route.openshift.io/termination: passthrough}
    tls: [{}]
  http:
    host: endoserve-viewer.apps.cluster.example
    annotations: {route.openshift.io/termination: passthrough}
    tls: [{}]
networkPolicy:
  clients:
    - namespaceSelector: {matchLabels: {policy-group.network.openshift.io/ingress: ""}}
