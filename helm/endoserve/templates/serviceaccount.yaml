# Bound to no role: the pods never call the Kubernetes API.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "endoserve.metadata" (dict "self" (list . "orchestrator")) | nindent 2 }}
automountServiceAccountToken: false
