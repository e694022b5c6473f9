{{- if eq .Values.backend "triton" }}
{{- $self := list . "triton" }}
{{- $values := .Values.triton }}
{{- $profile := include "endoserve.profile" . }}
{{- $resources := merge (dict "limits" (dict $values.gpu.resource $values.gpu.count)) $values.resources }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "endoserve.metadata" (dict "self" $self) | nindent 2 }}
spec:
  {{- if not $values.autoscaling.enabled }}
  replicas: {{ $values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: {{ $values.maxSurge }}, maxUnavailable: {{ if $values.maxSurge }}0{{ else }}1{{ end }}}
  {{- /* Every orchestrator must resolve a new replica before an old one terminates. */}}
  minReadySeconds: {{ $values.preStopSeconds }}
  selector:
    matchLabels: {{- include "endoserve.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "endoserve.labels" (list $self $values.podLabels) | nindent 8 }}
      {{- /* Triton loads its models only at start-up, so a profile change must restart it. */}}
      annotations: {{ merge (dict "endoserve/profile" $profile) $values.podAnnotations | toJson }}
    spec:
      {{- include "endoserve.podDefaults" $self | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $values.preStopSeconds 35 }}
      {{- if not .Values.models.existingClaim }}
      {{- /* The installed orchestrators keep calling their own profile until they are replaced. */}}
      {{- $installedProfile := include "endoserve.installedProfile" . }}
      {{- $previousProfile := eq $installedProfile $profile | ternary "" $installedProfile }}
      initContainers:
        - name: link-profiles
          {{- include "endoserve.containerDefaults" $self | nindent 10 }}
          command: [sh, -c, {{ .Files.Get "files/link_profiles.sh" | quote }}, link_profiles.sh]
          args: {{ concat (list "/models/profiles" "/tmp/repository" $previousProfile $profile) $values.extraProfiles | toJson }}
          resources: {{ toJson $values.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      {{- end }}
      containers:
        - name: triton
          {{- include "endoserve.containerDefaults" $self | nindent 10 }}
          command: [tritonserver]
          args:
            - --model-repository={{ empty .Values.models.existingClaim | ternary "/tmp/repository" "/models/triton" }}
            - --model-control-mode=none
            {{- /* Triton's HTTP port doesn't support TLS. */}}
            - --allow-http=false
            - --grpc-port=8001
            - --metrics-port=8002
            - --grpc-use-ssl=true
            - --grpc-use-ssl-mutual=true
            - --grpc-server-cert=/secrets/triton/tls.crt
            - --grpc-server-key=/secrets/triton/tls.key
            - --grpc-root-cert=/secrets/triton/ca.crt
            {{- with $values.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            {{- $variables := dict
              "HOME" "/tmp"
              "ORT_DISABLE_TELEMETRY" 1
              "OPENVINO_TELEMETRY_OPTOUT" 1
              "AWS_EC2_METADATA_DISABLED" true
            }}
            {{- include "endoserve.env" (list $variables $values.extraEnv) | nindent 12 }}
          ports:
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          {{- /* The metrics port opens last, after every model is loaded and warmed up. */}}
          startupProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ quote $values.preStopSeconds }}]}
          resources: {{ toJson $resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: triton, mountPath: /secrets/triton, readOnly: true}
            {{- if .Values.models.existingClaim }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
            {{- with $values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: triton
          {{- include "endoserve.serverCertificateVolume" $self | nindent 10 }}
        {{- with .Values.models.existingClaim }}
        - name: models
          persistentVolumeClaim: {claimName: {{ quote . }}, readOnly: true}
        {{- end }}
        {{- with $values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
