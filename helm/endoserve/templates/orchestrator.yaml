{{- $self := list . "orchestrator" }}
{{- $values := .Values.orchestrator }}
{{- $triton := list . "triton" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "endoserve.metadata" (dict "self" $self) | nindent 2 }}
spec:
  {{- if not $values.autoscaling.enabled }}
  replicas: {{ $values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {{- include "endoserve.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "endoserve.labels" (list $self $values.podLabels) | nindent 8 }}
      annotations: {{ toJson $values.podAnnotations }}
    spec:
      {{- include "endoserve.podDefaults" $self | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $values.preStopSeconds $values.drainSeconds 5 }}
      containers:
        - name: orchestrator
          {{- include "endoserve.containerDefaults" $self | nindent 10 }}
          command: [endoserve, serve]
          env:
            {{- $settings := dict
              "ENDOSERVE_HOST" "0.0.0.0"
              "ENDOSERVE_PORT" 50051
              "ENDOSERVE_HTTP_PORT" 8080
              "ENDOSERVE_PROFILE" (include "endoserve.profile" .)
              "ENDOSERVE_BACKEND" .Values.backend
              "ENDOSERVE_MAX_CALLS" $values.maxCalls
              "ENDOSERVE_MAX_QUEUE_MB" $values.maxQueueMb
              "ENDOSERVE_MAX_STREAMS" $values.maxStreams
              "ENDOSERVE_MAX_UPLOAD_MB" $values.maxUploadMb
              "ENDOSERVE_DRAIN_S" $values.drainSeconds
              "ENDOSERVE_BUDGET_MS" .Values.targets.p95Ms
              "ENDOSERVE_LOG_FORMAT" $values.logFormat
              "ENDOSERVE_LOG_LEVEL" $values.logLevel
              "ENDOSERVE_TLS_CERT" "/secrets/tls/tls.crt"
              "ENDOSERVE_TLS_KEY" "/secrets/tls/tls.key"
              "ENDOSERVE_TOKENS_FILE" "/secrets/auth/tokens"
            }}
            {{- with $values.otlpEndpoint }}
              {{- $_ := set $settings "ENDOSERVE_OTLP_ENDPOINT" . }}
            {{- end }}
            {{- if .Values.tls.mutual }}
              {{- $_ := set $settings "ENDOSERVE_TLS_CLIENT_CA" "/secrets/tls/ca.crt" }}
            {{- end }}
            {{- if .Values.models.existingClaim }}
              {{- $_ := set $settings "ENDOSERVE_MODEL_STORE" "/models/store" }}
            {{- end }}
            {{- if eq .Values.backend "triton" }}
              {{- $settings = merge $settings (dict
                "ENDOSERVE_BACKEND_ADDRESS" (printf "%s:8001" (include "endoserve.host" $triton))
                "ENDOSERVE_BACKEND_CA" "/secrets/triton/ca.crt"
                "ENDOSERVE_BACKEND_CERT" "/secrets/triton/client.crt"
                "ENDOSERVE_BACKEND_KEY" "/secrets/triton/client.key"
              ) }}
            {{- end }}
            {{- include "endoserve.env" (list $settings $values.extraEnv) | nindent 12 }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: https, containerPort: 8080}
          {{- /* HTTPS probes, because the kubelet's gRPC probes don't support TLS. */}}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ quote $values.preStopSeconds }}]}
          resources: {{ toJson $values.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: tls, mountPath: /secrets/tls, readOnly: true}
            - {name: auth, mountPath: /secrets/auth, readOnly: true}
            {{- if eq .Values.backend "triton" }}
            - {name: triton, mountPath: /secrets/triton, readOnly: true}
            {{- end }}
            {{- if .Values.models.existingClaim }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
            {{- with $values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: tls
          {{- include "endoserve.serverCertificateVolume" $self | nindent 10 }}
        - name: auth
          {{- include "endoserve.secretVolume" (list (include "endoserve.authSecret" .) "tokens") | nindent 10 }}
        {{- if eq .Values.backend "triton" }}
        - name: triton
          {{- include "endoserve.clientCertificateVolume" $triton | nindent 10 }}
        {{- end }}
        {{- with .Values.models.existingClaim }}
        - name: models
          persistentVolumeClaim: {claimName: {{ quote . }}, readOnly: true}
        {{- end }}
        {{- with $values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
