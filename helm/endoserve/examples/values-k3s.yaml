# One k3s node with one GPU and NVIDIA's device plugin. Replace the registry and the address.
registry: registry.example/team
orchestrator:
  replicas: 1
  autoscaling: {enabled: false}
triton:
  replicas: 1
  # k3s registers NVIDIA's container runtime, but doesn't make it the default.
  runtimeClassName: nvidia
  # There is no second GPU for a surge pod, so an upgrade interrupts the service.
  maxSurge: 0
service:
  # k3s's ServiceLB publishes both ports on the node's address.
  type: LoadBalancer
tls:
  extraIpAddresses: [192.168.10.20]
