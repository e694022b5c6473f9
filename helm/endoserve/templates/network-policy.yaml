{{- if .Values.networkPolicy.enabled }}
{{- $self := list . "orchestrator" }}
{{- $values := .Values.networkPolicy }}
{{- $egress := list }}
{{- if eq .Values.backend "triton" }}
  {{- $tritonPods := dict "podSelector" (dict "matchLabels" (include "endoserve.selector" (list . "triton") | fromYaml)) }}
  {{- $egress = append $egress (dict "ports" (list (dict "port" 8001)) "to" (list $tritonPods)) }}
{{- end }}
{{- with .Values.orchestrator.otlpEndpoint }}
  {{- $egress = append $egress (dict "ports" (list (dict "port" (splitList ":" . | last | atoi)))) }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "endoserve.metadata" (dict "self" $self) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "endoserve.selector" $self | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 50051}, {port: 8080}]
      {{- with $values.clients }}
      from:
        - podSelector:
            matchLabels: {{- include "endoserve.selector" (list $ "test") | nindent 14 }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if and $values.clients $values.scrapers }}
    - ports: [{port: 8080}]
      from: {{ toJson $values.scrapers }}
    {{- end }}
  {{- with concat $egress $values.extraEgress }}
  egress:
    {{- /* A policy matches the destination pod's port, which is 5353 for OpenShift's DNS. */}}
    - ports: [{port: 53, protocol: UDP}, {port: 53}, {port: 5353, protocol: UDP}, {port: 5353}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
