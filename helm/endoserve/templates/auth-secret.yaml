{{- if not .Values.auth.existingSecret }}
{{- $name := include "endoserve.authSecret" . }}
{{- $token := randAlphaNum 48 }}
{{- $generated := dict "token" (b64enc $token) "tokens" (printf "chart %s\n" $token | b64enc) }}
apiVersion: v1
kind: Secret
metadata: {{- include "endoserve.metadata" (dict "self" (list . "orchestrator") "name" $name) | nindent 2 }}
data: {{- (lookup "v1" "Secret" .Release.Namespace $name).data | default $generated | toYaml | nindent 2 }}
{{- end }}
