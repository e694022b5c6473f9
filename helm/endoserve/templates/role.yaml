# The permissions that `endoserve cluster` requires. Bind this Role to your operators.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "endoserve.metadata" (dict "self" (list . "operator")) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
