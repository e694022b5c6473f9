{{- if and .Values.monitoring.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule") }}
{{- $job := include "endoserve.job" . }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "endoserve.metadata" (dict "self" (list . "orchestrator") "labels" .Values.monitoring.labels) | nindent 2 }}
spec:
  groups:
    - name: endoserve-targets
      rules:
        - record: endoserve:target:room_frames_per_second
          expr: vector({{ .Values.targets.roomFramesPerSecond }})
          labels: {job: {{ $job }}}
        - record: endoserve:target:p95_seconds
          expr: vector({{ divf .Values.targets.p95Ms 1000 }})
          labels: {job: {{ $job }}}
        - record: endoserve:target:max_unreadable_ratio
          expr: vector({{ .Values.targets.maxUnreadableFraction }})
          labels: {job: {{ $job }}}
        {{- range $role, $rate := .Values.targets.roleFramesPerSecond }}
        - record: endoserve:target:role_frames_per_second
          expr: vector({{ $rate }})
          labels: {job: {{ $job }}, role: {{ $role }}}
        {{- end }}
    {{- (.Files.Get "files/rules.yaml" | replace `job="endoserve"` (printf "job=%q" $job) | fromYaml).groups | toYaml | nindent 4 }}
{{- end }}
