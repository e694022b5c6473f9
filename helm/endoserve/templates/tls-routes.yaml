{{- $self := list . "orchestrator" }}
{{- $name := include "endoserve.name" . }}
{{- range $protocol, $port := dict "grpc" 50051 "http" 8080 }}
{{- with get $.Values.gateway (printf "%sHost" $protocol) }}
{{- if not $.Values.gateway.parentRefs }}
  {{- fail (printf "gateway.%sHost requires gateway.parentRefs" $protocol) }}
{{- end }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: TLSRoute
metadata: {{- include "endoserve.metadata" (dict "self" $self "name" (printf "%s-%s" $name $protocol)) | nindent 2 }}
spec:
  parentRefs: {{ toJson $.Values.gateway.parentRefs }}
  hostnames: [{{ quote . }}]
  rules:
    - backendRefs: [{name: {{ $name }}, port: {{ $port }}}]
{{- end }}
{{- end }}
