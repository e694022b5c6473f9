# GKE, with an L4 node pool and an internal load balancer. Replace the registry and the addresses.
registry: europe-docker.pkg.dev/my-project/endoserve
triton:
  nodeSelector: {cloud.google.com/gke-accelerator: nvidia-l4}
service:
  type: LoadBalancer
  annotations: {networking.gke.io/load-balancer-type: Internal}
  loadBalancerSourceRanges: [10.20.0.0/16]
  externalTrafficPolicy: Local
tls:
  # The load balancer's address, which callers connect to.
  extraIpAddresses: [10.128.0.50]
