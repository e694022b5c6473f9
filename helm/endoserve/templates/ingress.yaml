{{- $self := list . "orchestrator" }}
{{- $name := include "endoserve.name" . }}
{{- range $protocol, $port := dict "grpc" "grpc" "http" "https" }}
{{- $values := get $.Values.ingress $protocol }}
{{- if $values.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "endoserve.metadata" (dict "self" $self "name" (printf "%s-%s" $name $protocol) "annotations" $values.annotations) | nindent 2 }}
spec:
  {{- with $.Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- /* Never omitted: calls carry tokens and patient images. */}}
  tls: {{ $values.tls | default (list (dict "hosts" (list $values.host))) | toJson }}
  rules:
    - host: {{ quote $values.host }}
      http:
        paths:
          {{- /* No path matches every request, and OpenShift's passthrough accepts no other. */}}
          - pathType: ImplementationSpecific
            backend:
              service: {name: {{ $name }}, port: {name: {{ $port }}}}
{{- end }}
{{- end }}
