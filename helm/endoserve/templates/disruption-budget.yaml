{{- range include "endoserve.components" . | splitList " " }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "endoserve.metadata" (dict "self" (list $ .)) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "endoserve.selector" (list $ .) | nindent 6 }}
{{- end }}
