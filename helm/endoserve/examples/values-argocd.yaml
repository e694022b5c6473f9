# Argo CD and other tools that run `helm template` can't read the cluster, so the chart would
# generate a new token and new certificates at every sync. With these values it generates none.
registry: registry.example/team
# Or set tls.existingSecret and triton.tls.existingSecret.
certManager: {enabled: true}
# Create it once:
#   token=$(openssl rand -hex 24)
#   kubectl create secret generic endoserve-tokens \
#     --from-literal=token="$token" --from-literal=tokens="rooms $token"
auth: {existingSecret: endoserve-tokens}
