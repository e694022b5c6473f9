{{- /*
Each component gets a Secret with a CA, a server certificate and a client certificate. The CAs are
separate, so that Triton accepts no API caller's certificate. An existing Secret's CA is reused, and
its certificates are reissued only if their names change.
*/}}
{{- range include "endoserve.components" . | splitList " " }}
{{- $self := list $ . }}
{{- $source := include "endoserve.certificateSource" $self | fromYaml }}
{{- if eq $source.issuer "chart" }}
{{- $subject := include "endoserve.subjectAlternativeNames" $self | fromYaml }}
{{- $names := concat $subject.dnsNames $subject.ipAddresses | join " " | b64enc }}
{{- $days := int $.Values.tls.validityDays }}
{{- $data := deepCopy ((lookup "v1" "Secret" $.Release.Namespace $source.serverSecret).data | default dict) }}
{{- if not (hasKey $data "ca.key") }}
  {{- $ca := genCA $source.serverSecret 3650 }}
  {{- $data = dict "ca.crt" (b64enc $ca.Cert) "ca.key" (b64enc $ca.Key) }}
{{- end }}
{{- if ne (get $data "names") $names }}
  {{- $ca := buildCustomCert (get $data "ca.crt") (get $data "ca.key") }}
  {{- $server := genSignedCert "endoserve" (prepend $subject.ipAddresses "127.0.0.1") $subject.dnsNames $days $ca }}
  {{- $client := genSignedCert "endoserve-client" nil (list "endoserve-client") $days $ca }}
  {{- $data = mergeOverwrite $data (dict "names" $names "tls.crt" (b64enc $server.Cert) "tls.key" (b64enc $server.Key) "client.crt" (b64enc $client.Cert) "client.key" (b64enc $client.Key)) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "endoserve.metadata" (dict "self" $self "name" $source.serverSecret) | nindent 2 }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
