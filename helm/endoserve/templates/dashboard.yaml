{{- if and .Values.monitoring.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule") }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "endoserve.metadata" (dict "self" (list . "dashboard") "labels" (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  endoserve.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
