{{- $self := list . "orchestrator" }}
{{- $values := .Values.service }}
apiVersion: v1
kind: Service
metadata: {{- include "endoserve.metadata" (dict "self" $self "labels" $values.labels "annotations" $values.annotations) | nindent 2 }}
spec:
  type: {{ $values.type }}
  {{- if ne $values.type "ClusterIP" }}
  externalTrafficPolicy: {{ $values.externalTrafficPolicy }}
  {{- end }}
  {{- with $values.loadBalancerSourceRanges }}
  {{- if ne $values.type "LoadBalancer" }}
    {{- fail (printf "service.loadBalancerSourceRanges requires service.type=LoadBalancer; got %s" $values.type) }}
  {{- end }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector: {{- include "endoserve.selector" $self | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: https, port: 8080, targetPort: https}
