{{/* The templates below take the root context. */}}
{{- define "endoserve.name" -}}
{{- $derived := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- .Values.fullnameOverride | default $derived | trunc 48 | trimSuffix "-" -}}
{{- end }}

{{- define "endoserve.components" -}}
orchestrator{{ if eq .Values.backend "triton" }} triton{{ end }}
{{- end }}

{{- define "endoserve.authSecret" -}}
{{ .Values.auth.existingSecret | default (printf "%s-auth" (include "endoserve.name" .)) }}
{{- end }}

{{- define "endoserve.job" -}}
{{ .Release.Namespace }}/{{ include "endoserve.name" . }}
{{- end }}

{{- define "endoserve.profile" -}}
{{ .Values.profile | default (eq .Values.backend "triton" | ternary "cluster" "realtime") }}
{{- end }}

{{/* The profile of the installed orchestrators. Empty on install, and under `helm template`. */}}
{{- define "endoserve.installedProfile" -}}
{{- $deployment := lookup "apps/v1" "Deployment" .Release.Namespace (include "endoserve.name" .) -}}
{{- range dig "spec" "template" "spec" "containers" list $deployment -}}
{{- range .env }}{{ if eq .name "ENDOSERVE_PROFILE" }}{{ .value }}{{ end }}{{ end -}}
{{- end -}}
{{- end }}

{{/* The templates below take (list ROOT COMPONENT), such as "orchestrator", "triton" or "test". */}}
{{- define "endoserve.componentName" -}}
{{ include "endoserve.name" (first .) }}{{ if ne (last .) "orchestrator" }}-{{ last . }}{{ end }}
{{- end }}

{{- define "endoserve.host" -}}
{{ include "endoserve.componentName" . }}.{{ (first .).Release.Namespace }}.svc
{{- end }}

{{- define "endoserve.selector" -}}
app.kubernetes.io/name: endoserve
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "endoserve.podDefaults" -}}
{{- $root := first . -}}
{{- $values := eq (last .) "triton" | ternary $root.Values.triton $root.Values.orchestrator -}}
serviceAccountName: {{ include "endoserve.name" $root }}
automountServiceAccountToken: false
{{- /* Service links would set ENDOSERVE_PORT=tcp://... in every pod. */}}
enableServiceLinks: false
imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
securityContext: {{ toJson $root.Values.podSecurityContext }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
{{- if ne (last .) "test" }}
{{- range $key := list "affinity" "priorityClassName" "runtimeClassName" }}
{{- with get $values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
topologySpreadConstraints:
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "endoserve.selector" $ | nindent 8 }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "endoserve.containerDefaults" -}}
{{- $root := first . -}}
image: "{{ $root.Values.registry }}/endoserve{{ if eq (last .) "triton" }}-triton{{ end }}:{{ $root.Values.imageTag | default $root.Chart.AppVersion }}"
imagePullPolicy: {{ $root.Values.imagePullPolicy }}
securityContext: {{ toJson $root.Values.containerSecurityContext }}
{{- end }}

{{/* Takes (list (list ROOT COMPONENT) EXTRA_LABELS). The chart's own labels take precedence. */}}
{{- define "endoserve.labels" -}}
{{- $root := first (first .) -}}
{{- $labels := include "endoserve.selector" (first .) | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $_ := set $labels "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- merge $labels (last . | default dict) $root.Values.commonLabels | toYaml -}}
{{- end }}

{{/* Takes a dict with "self", a (list ROOT COMPONENT), and optional "name", "labels" and "annotations". */}}
{{- define "endoserve.metadata" -}}
name: {{ .name | default (include "endoserve.componentName" .self) }}
labels: {{- include "endoserve.labels" (list .self .labels) | nindent 2 }}
{{- with merge (dict) (.annotations | default dict) (first .self).Values.commonAnnotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes (list VARIABLES EXTRA_ENV). An entry of EXTRA_ENV replaces the variable of its name. */}}
{{- define "endoserve.env" -}}
{{- $variables := deepCopy (first .) -}}
{{- range last . }}{{ $_ := unset $variables .name }}{{ end -}}
{{- $env := list -}}
{{- range $name, $value := $variables }}{{ $env = append $env (dict "name" $name "value" (toString $value)) }}{{ end -}}
{{- concat $env (last .) | toYaml -}}
{{- end }}

{{/* Takes (list SECRET KEY...). Only the listed keys are mounted, so no pod can read ca.key. */}}
{{- define "endoserve.secretVolume" -}}
secret:
  secretName: {{ first . | quote }}
  defaultMode: 0440
  items:
    {{- range rest . }}
    - {key: {{ . }}, path: {{ . }}}
    {{- end }}
{{- end }}
