{{- range $component := include "endoserve.components" . | splitList " " }}
{{- $self := list $ $component }}
{{- $name := include "endoserve.componentName" $self }}
{{- $source := include "endoserve.certificateSource" $self | fromYaml }}
{{- if eq $source.issuer "cert-manager" }}
{{- $duration := printf "%dh" (mul $.Values.tls.validityDays 24) }}
{{- $issuerRef := $.Values.certManager.issuerRef }}
{{- /* Triton accepts every certificate of its CA, so it never shares the user's issuer. */}}
{{- if or (eq $component "triton") (not $issuerRef) }}
{{- $issuerRef = dict "name" (printf "%s-ca" $name) }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "endoserve.metadata" (dict "self" $self "name" (printf "%s-self-signed" $name)) | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "endoserve.metadata" (dict "self" $self "name" $issuerRef.name) | nindent 2 }}
spec:
  secretName: {{ $issuerRef.name }}
  isCA: true
  commonName: {{ $issuerRef.name }}
  duration: 87600h
  # A new key would invalidate the ca.crt that callers trust.
  privateKey: {rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "endoserve.metadata" (dict "self" $self "name" $issuerRef.name) | nindent 2 }}
spec:
  ca: {secretName: {{ $issuerRef.name }}}
{{- end }}
{{- $subject := include "endoserve.subjectAlternativeNames" $self | fromYaml }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "endoserve.metadata" (dict "self" $self "name" $source.serverSecret) | nindent 2 }}
spec:
  secretName: {{ $source.serverSecret }}
  commonName: endoserve
  dnsNames: {{ toJson $subject.dnsNames }}
  ipAddresses: {{ prepend $subject.ipAddresses "127.0.0.1" | toJson }}
  usages: [digital signature, key encipherment, server auth]
  duration: {{ $duration }}
  issuerRef: {{ toJson $issuerRef }}
{{- if and (or (eq $component "triton") $.Values.tls.mutual) (eq $source.clientSecret (printf "%s-client-cert" $name)) }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "endoserve.metadata" (dict "self" $self "name" $source.clientSecret) | nindent 2 }}
spec:
  secretName: {{ $source.clientSecret }}
  commonName: endoserve-client
  dnsNames: [endoserve-client]
  usages: [digital signature, key encipherment, client auth]
  duration: {{ $duration }}
  issuerRef: {{ toJson $issuerRef }}
{{- end }}
{{- end }}
{{- end }}
