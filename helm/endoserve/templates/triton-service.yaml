{{- if eq .Values.backend "triton" }}
{{- $self := list . "triton" }}
apiVersion: v1
kind: Service
metadata: {{- include "endoserve.metadata" (dict "self" $self) | nindent 2 }}
spec:
  # Headless: each orchestrator resolves every replica, and balances its calls itself.
  clusterIP: None
  selector: {{- include "endoserve.selector" $self | nindent 4 }}
  ports:
    - {name: grpc, port: 8001, targetPort: grpc}
    - {name: metrics, port: 8002, targetPort: metrics}
{{- end }}
