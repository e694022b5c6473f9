{{- if and .Values.monitoring.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/ServiceMonitor") }}
{{- range include "endoserve.components" . | splitList " " }}
{{- if or (eq . "orchestrator") $.Values.networkPolicy.tritonScrapers (not $.Values.networkPolicy.enabled) }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "endoserve.metadata" (dict "self" (list $ .) "labels" $.Values.monitoring.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "endoserve.selector" (list $ .) | nindent 6 }}
  endpoints:
    {{- if eq . "triton" }}
    - {port: metrics, interval: 10s}
    {{- else }}
    - port: https
      interval: 10s
      scheme: https
      tlsConfig:
        serverName: {{ include "endoserve.host" (list $ .) }}
        ca:
          secret: {name: {{ include "endoserve.serverSecret" (list $ .) | quote }}, key: ca.crt}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "endoserve.job" $ }}}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
