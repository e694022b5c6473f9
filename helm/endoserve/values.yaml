# The registry that `make images REGISTRY=...` pushed the images to.
registry: localhost
# The tag of both images. Empty means the chart's `appVersion`.
imageTag: ""
# The pull policy of every container.
imagePullPolicy: IfNotPresent
# The `imagePullSecrets` of every pod.
imagePullSecrets: []
# The name of the Service, and the prefix of every other object's name. Empty derives it from the
# release name.
fullnameOverride: ""
# Labels added to every object and pod. They can't replace the chart's own.
commonLabels: {}
# Annotations added to every object.
commonAnnotations: {}
# The `securityContext` of every pod. Set a key to `null` to remove it, as OpenShift requires for
# the ids.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
# The `securityContext` of every container.
containerSecurityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
# Where the models run: `triton` on GPU nodes, or `embedded` in the orchestrator on CPUs (see
# values-cpu.yaml).
backend: triton
# The model profile to serve. Empty means `cluster` on Triton, and `realtime` when embedded.
profile: ""

models:
  # A PersistentVolumeClaim with a model store in `store/` and, for Triton, a model repository in
  # `triton/`. Empty means the models inside the images.
  existingClaim: ""

orchestrator:
  # The number of replicas. Ignored if `autoscaling.enabled` is true.
  replicas: 2
  autoscaling:
    # Whether to create a HorizontalPodAutoscaler.
    enabled: true
    # The autoscaler's minimum number of replicas.
    minReplicas: 2
    # The autoscaler's maximum number of replicas.
    maxReplicas: 10
    # The HorizontalPodAutoscaler's `metrics`.
    metrics:
      - type: Resource
        resource:
          name: cpu
          target: {type: Utilization, averageUtilization: 60}
  # The container's resource requests and limits.
  resources: {requests: {cpu: "2", memory: 1Gi}, limits: {memory: 2Gi}}
  # The `nodeSelector` of the pods, and of the `helm test` pod.
  nodeSelector: {}
  # The `tolerations` of the pods, and of the `helm test` pod.
  tolerations: []
  # The pods' `affinity`.
  affinity: {}
  # The pods' `priorityClassName`.
  priorityClassName: ""
  # The pods' `runtimeClassName`.
  runtimeClassName: ""
  # Additional labels of the pods.
  podLabels: {}
  # Additional annotations of the pods.
  podAnnotations: {}
  # Additional `env` entries. An entry replaces the chart's variable of the same name.
  extraEnv: []
  # Additional `volumes` of the pods.
  extraVolumes: []
  # Additional `volumeMounts` of the container.
  extraVolumeMounts: []
  # The maximum number of frames that a replica holds at once. Further calls are rejected.
  maxCalls: 16
  # The maximum total size of the requests that a replica holds, in MB.
  maxQueueMb: 96
  # The maximum number of open streams per replica.
  maxStreams: 8
  # The maximum size of a recording uploaded to the viewer, in MB. It is stored in an emptyDir
  # volume during analysis.
  maxUploadMb: 4096
  # The delay before SIGTERM, in which Services stop routing new connections to the pod.
  preStopSeconds: 5
  # The time allowed after SIGTERM to finish accepted calls.
  drainSeconds: 20
  # The format of the log.
  logFormat: text
  # The minimum level of logged messages.
  logLevel: info
  # The OpenTelemetry collector's gRPC URL, such as `http://collector.tracing:4317`. The
  # NetworkPolicy allows egress to its port. Empty disables tracing.
  otlpEndpoint: ""

triton:
  # The number of replicas. Ignored if `autoscaling.enabled` is true.
  replicas: 2
  autoscaling:
    # Whether to create a HorizontalPodAutoscaler. The default metric requires a custom metrics
    # adapter, and `networkPolicy.tritonScrapers`.
    enabled: false
    # The autoscaler's minimum number of replicas.
    minReplicas: 2
    # The autoscaler's maximum number of replicas.
    maxReplicas: 4
    # The HorizontalPodAutoscaler's `metrics`.
    metrics:
      - type: Pods
        pods:
          metric: {name: nv_inference_pending_request_count}
          target: {type: AverageValue, averageValue: "2"}
  # The container's resource requests and limits, apart from GPUs.
  resources: {requests: {cpu: "2", memory: 4Gi}, limits: {memory: 8Gi}}
  gpu:
    # The name of the GPU's extended resource.
    resource: nvidia.com/gpu
    # The number of GPUs per replica.
    count: 1
  # The pods' `nodeSelector`. The GPU request alone restricts them to GPU nodes.
  nodeSelector: {}
  # The pods' `tolerations`.
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  # The pods' `affinity`.
  affinity: {}
  # The pods' `priorityClassName`.
  priorityClassName: ""
  # The pods' `runtimeClassName`. k3s requires `nvidia`.
  runtimeClassName: ""
  # Additional labels of the pods.
  podLabels: {}
  # Additional annotations of the pods.
  podAnnotations: {}
  # Additional `env` entries. An entry replaces the chart's variable of the same name.
  extraEnv: []
  # Additional `volumes` of the pods.
  extraVolumes: []
  # Additional `volumeMounts` of the container.
  extraVolumeMounts: []
  # The number of extra pods during a rollout. 0 replaces one pod at a time, for a cluster with no
  # spare GPU.
  maxSurge: 1
  # The delay before SIGTERM, in which orchestrators see that the pod has left DNS. DNS answers may
  # be cached for 30 s.
  preStopSeconds: 35
  # Profiles to load besides `profile`. `helm upgrade` adds the running orchestrators' profile
  # itself; with `helm template`, list it here during a profile change. Ignored with
  # `models.existingClaim`, whose whole repository is loaded.
  extraProfiles: []
  # Additional arguments of `tritonserver`.
  extraArgs: []
  tls:
    # A Secret with Triton's `tls.crt`, `tls.key` and `ca.crt`, valid for
    # `NAME-triton.NAMESPACE.svc`. Use a CA that signs nothing else: Triton accepts all of its
    # certificates. Restart Triton after a renewal.
    existingSecret: ""
    # A Secret with the `tls.crt` and `tls.key` that orchestrators present to Triton. Empty means
    # `client.crt` and `client.key` in Triton's Secret.
    existingClientSecret: ""

service:
  # The type of the orchestrator's Service.
  type: ClusterIP
  # Annotations of the orchestrator's Service.
  annotations: {}
  # Additional labels of the orchestrator's Service.
  labels: {}
  # The CIDR ranges that may connect to a Service of type `LoadBalancer`. Empty allows any.
  loadBalancerSourceRanges: []
  # The policy of a `NodePort` or `LoadBalancer` Service. `Local` preserves callers' addresses, for
  # `networkPolicy.clients`.
  externalTrafficPolicy: Cluster

ingress:
  # The `ingressClassName` of both Ingresses. Empty means the cluster's default.
  className: ""
  grpc:
    # The host name of an Ingress for gRPC, which is added to the server certificate. Empty creates
    # no Ingress.
    host: ""
    # Annotations of the Ingress. Use your controller's to pass TLS through, or to connect to the
    # backend with TLS.
    annotations: {}
    # The Ingress's `tls`. Empty means the controller's default certificate for `host`.
    tls: []
  http:
    # The host name of an Ingress for the viewer, which is added to the server certificate. Empty
    # creates no Ingress.
    host: ""
    # Annotations of the Ingress. Use your controller's to pass TLS through, or to connect to the
    # backend with TLS.
    annotations: {}
    # The Ingress's `tls`. Empty means the controller's default certificate for `host`.
    tls: []

gateway:
  # The Gateways that the TLSRoutes attach to. They require Gateway API 1.5, and a TLS listener in
  # `Passthrough` mode.
  parentRefs: []
  # The host name of a TLSRoute for gRPC, which is added to the server certificate. Empty creates no
  # route.
  grpcHost: ""
  # The host name of a TLSRoute for the viewer, which is added to the server certificate. Empty
  # creates no route.
  httpHost: ""

tls:
  # A Secret with `tls.crt`, `tls.key` and `ca.crt`, valid for `NAME.NAMESPACE.svc`. If empty,
  # cert-manager or the chart issues the certificates. The chart preserves its own across upgrades,
  # but not under `helm template`.
  existingSecret: ""
  # A Secret with the `tls.crt` and `tls.key` that `helm test` presents under `mutual`. Empty means
  # `client.crt` and `client.key` in the server's Secret.
  existingClientSecret: ""
  # Additional DNS names for the server certificate.
  extraDnsNames: []
  # Additional IP addresses for the server certificate.
  extraIpAddresses: []
  # Whether callers must present a certificate signed by `ca.crt`. An Ingress must then pass TLS
  # through.
  mutual: false
  # The validity period of generated certificates, in days.
  validityDays: 730

certManager:
  # Whether cert-manager issues every certificate that has no existing Secret. Restart Triton after
  # its certificate is renewed.
  enabled: false
  # The issuer of the orchestrator's certificates, which must sign in-cluster names and provide
  # `ca.crt`. Empty means a new self-signed CA. Triton always gets a CA of its own.
  issuerRef: {}

auth:
  # A Secret with `tokens` (the tokens file) and `token` (one of its tokens, for `helm test`). If
  # empty, the chart generates a token, and preserves it across upgrades, but not under `helm
  # template`.
  existingSecret: ""

networkPolicy:
  # Whether to create NetworkPolicies.
  enabled: true
  # The NetworkPolicy peers that may connect to the orchestrator, including any Ingress controller
  # or Gateway. Empty allows any, since every call is authenticated.
  clients: []
  # The peers that may connect to the orchestrator's HTTPS port for metrics when `clients` is set.
  # The default matches Prometheus pods in any namespace.
  scrapers:
    - namespaceSelector: {}
      podSelector:
        matchExpressions:
        - key: app.kubernetes.io/name
          operator: In
          values: [prometheus, prometheus-agent]
  # The NetworkPolicy peers that may scrape Triton's own metrics. Empty allows none.
  tritonScrapers: []
  # Additional egress rules of the orchestrator.
  extraEgress: []

targets:
  # The frame rate of one room, for the alerts and the dashboard.
  roomFramesPerSecond: 30
  # The target for the 95th percentile of frame latency, in ms.
  p95Ms: 33
  # The fraction of unreadable frames above which an alert fires.
  maxUnreadableFraction: 0.5
  roleFramesPerSecond:
    # The minimum frame rate of the localizer model. The default is the rate that its paper reports.
    localizer: 4.5
    # The minimum frame rate of the detector model. The default is the rate that its paper reports.
    detector: 17
    # The minimum frame rate of the pathology model. The default is the rate that its paper reports.
    pathology: 77
    # The minimum frame rate of the bleeding model. The default is the rate that its paper reports.
    bleeding: 2.6

monitoring:
  # Whether to create ServiceMonitors, alert rules and the dashboard, if the Prometheus operator's
  # CRDs exist.
  enabled: true
  # The labels by which your Prometheus selects ServiceMonitors and rules.
  labels: {}

test:
  # How long the `helm test` pod may wait for a ready orchestrator. Helm's own `--timeout` also
  # applies.
  timeoutSeconds: 600
