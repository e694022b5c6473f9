{{- range $component := include "endoserve.components" . | splitList " " }}
{{- $scaling := (get $.Values $component).autoscaling }}
{{- if $scaling.enabled }}
{{- /* An autoscaler whose metric has no source is accepted, and then never scales. */}}
{{- range $scaling.metrics }}
  {{- $prefix := printf "%s.autoscaling.metrics has a metric of type %s, which requires" $component .type }}
  {{- if has .type (list "Resource" "ContainerResource") }}
    {{- $metric := .resource | default .containerResource }}
    {{- $resources := (get $.Values $component).resources }}
    {{- if and (eq $metric.target.type "Utilization") (not (or (dig "requests" $metric.name "" $resources) (dig "limits" $metric.name "" $resources))) }}
      {{- fail (printf "%s %s.resources.requests.%s" $prefix $component $metric.name) }}
    {{- end }}
  {{- else }}
    {{- $group := eq .type "External" | ternary "external.metrics.k8s.io" "custom.metrics.k8s.io" }}
    {{- if not (or ($.Capabilities.APIVersions.Has (printf "%s/v1beta1" $group)) ($.Capabilities.APIVersions.Has (printf "%s/v1beta2" $group))) }}
      {{- fail (printf "%s the %s API: install a metrics adapter, or give `helm template` --api-versions=%s/v1beta1" $prefix $group $group) }}
    {{- end }}
    {{- if and (eq $component "triton") (hasPrefix "nv_" (dig "pods" "metric" "name" "" .)) $.Values.networkPolicy.enabled (not $.Values.networkPolicy.tritonScrapers) }}
      {{- fail (printf "%s networkPolicy.tritonScrapers, so that Prometheus can scrape Triton" $prefix) }}
    {{- end }}
  {{- end }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "endoserve.metadata" (dict "self" (list $ $component)) | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "endoserve.componentName" (list $ $component) }}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  metrics: {{ toJson $scaling.metrics }}
  behavior:
    # Longer than the pause between two procedures.
    scaleDown: {stabilizationWindowSeconds: 1800}
{{- end }}
{{- end }}
