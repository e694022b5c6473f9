{{- $self := list . "test" }}
{{- $orchestrator := list . "orchestrator" }}
{{- $host := include "endoserve.host" $orchestrator }}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation" }}
{{- $resources := dict "requests" (dict "cpu" "100m" "memory" "256Mi") "limits" (dict "memory" "512Mi") }}
apiVersion: v1
kind: Pod
metadata: {{- include "endoserve.metadata" (dict "self" $self "annotations" $hook) | nindent 2 }}
spec:
  {{- include "endoserve.podDefaults" $self | nindent 2 }}
  restartPolicy: Never
  activeDeadlineSeconds: {{ int .Values.test.timeoutSeconds }}
  initContainers:
    - name: wait-until-ready
      {{- include "endoserve.containerDefaults" $self | nindent 6 }}
      command: [python, -c, {{ .Files.Get "files/wait_until_ready.py" | quote }}]
      args: ["https://{{ $host }}:8080/readyz"]
      resources: {{ toJson $resources }}
  containers:
    - name: test
      {{- include "endoserve.containerDefaults" $self | nindent 6 }}
      command: [endoserve, check]
      args:
        - --server={{ $host }}:50051
        - --server-ca=/secrets/tls/ca.crt
        - --token-file=/secrets/auth/token
        {{- if .Values.tls.mutual }}
        - --client-cert=/secrets/tls/client.crt
        - --client-key=/secrets/tls/client.key
        {{- end }}
      resources: {{ toJson $resources }}
      volumeMounts:
        - {name: tls, mountPath: /secrets/tls, readOnly: true}
        - {name: auth, mountPath: /secrets/auth, readOnly: true}
  volumes:
    - name: tls
      {{- if .Values.tls.mutual }}
      {{- include "endoserve.clientCertificateVolume" $orchestrator | nindent 6 }}
      {{- else }}
      {{- include "endoserve.secretVolume" (list (include "endoserve.serverSecret" $orchestrator) "ca.crt") | nindent 6 }}
      {{- end }}
    - name: auth
      {{- include "endoserve.secretVolume" (list (include "endoserve.authSecret" .) "token") | nindent 6 }}
