# No GPU and no Triton: the models run inside the orchestrator.
backend: embedded
orchestrator:
  resources:
    # The number of inference threads is derived from the CPU limit.
    limits: {cpu: "2", memory: 2Gi}
