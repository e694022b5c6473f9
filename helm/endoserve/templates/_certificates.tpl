{{/* These templates take (list ROOT COMPONENT), where COMPONENT is "orchestrator" or "triton". */}}

{{/*
Where the component's certificates are, as YAML: the `issuer` ("existing", "cert-manager" or
"chart"), the `serverSecret`, the `clientSecret`, and the `clientKeyPrefix` within the latter.
*/}}
{{- define "endoserve.certificateSource" -}}
{{- $root := first . }}
{{- $name := include "endoserve.componentName" . }}
{{- $isTriton := eq (last .) "triton" }}
{{- $values := $isTriton | ternary $root.Values.triton.tls $root.Values.tls }}
{{- $source := dict "issuer" "chart" "serverSecret" ($isTriton | ternary $name (printf "%s-tls" $name)) }}
{{- if $values.existingSecret }}
  {{- $source = dict "issuer" "existing" "serverSecret" $values.existingSecret }}
{{- else if $root.Values.certManager.enabled }}
  {{- $source = dict "issuer" "cert-manager" "serverSecret" (printf "%s-server-cert" $name) "clientSecret" (printf "%s-client-cert" $name) }}
{{- end }}
{{- $clientSecret := $values.existingClientSecret | default $source.clientSecret }}
{{- $_ := set $source "clientSecret" ($clientSecret | default $source.serverSecret) }}
{{- $_ := set $source "clientKeyPrefix" (empty $clientSecret | ternary "client" "tls") }}
{{- toYaml $source }}
{{- end }}

{{- define "endoserve.serverSecret" -}}
{{ (include "endoserve.certificateSource" . | fromYaml).serverSecret }}
{{- end }}

{{/* A volume with tls.crt, tls.key and ca.crt. */}}
{{- define "endoserve.serverCertificateVolume" -}}
{{ include "endoserve.secretVolume" (list (include "endoserve.serverSecret" .) "tls.crt" "tls.key" "ca.crt") }}
{{- end }}

{{/* A volume with the server's ca.crt, and the client.crt and client.key to present to it. */}}
{{- define "endoserve.clientCertificateVolume" -}}
{{- $source := include "endoserve.certificateSource" . | fromYaml -}}
projected:
  defaultMode: 0440
  sources:
    - secret:
        name: {{ quote $source.serverSecret }}
        items: [{key: ca.crt, path: ca.crt}]
    - secret:
        name: {{ quote $source.clientSecret }}
        items:
          - {key: {{ $source.clientKeyPrefix }}.crt, path: client.crt}
          - {key: {{ $source.clientKeyPrefix }}.key, path: client.key}
{{- end }}

{{/* The server certificate's `dnsNames` and, apart from loopback, its `ipAddresses`, as YAML. */}}
{{- define "endoserve.subjectAlternativeNames" -}}
{{- $values := (first .).Values }}
{{- $host := include "endoserve.host" . }}
{{- if eq (last .) "triton" }}
  {{- dict "dnsNames" (list $host "localhost") "ipAddresses" list | toYaml }}
{{- else }}
  {{- $serviceNames := list (include "endoserve.componentName" .) (trimSuffix ".svc" $host) $host (printf "%s.cluster.local" $host) "localhost" }}
  {{- $routeHosts := list $values.ingress.grpc.host $values.ingress.http.host $values.gateway.grpcHost $values.gateway.httpHost }}
  {{- $dnsNames := concat $serviceNames $values.tls.extraDnsNames $routeHosts | compact | uniq }}
  {{- dict "dnsNames" $dnsNames "ipAddresses" $values.tls.extraIpAddresses | toYaml }}
{{- end }}
{{- end }}
