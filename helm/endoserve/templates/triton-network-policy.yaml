{{- if and .Values.networkPolicy.enabled (eq .Values.backend "triton") }}
{{- $self := list . "triton" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "endoserve.metadata" (dict "self" $self) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "endoserve.selector" $self | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 8001}]
      from:
        - podSelector:
            matchLabels: {{- include "endoserve.selector" (list . "orchestrator") | nindent 14 }}
    {{- with .Values.networkPolicy.tritonScrapers }}
    - ports: [{port: 8002}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
