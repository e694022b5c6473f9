# The real-time targets for Compose. The Helm chart generates these series from its `targets` values.
groups:
  - name: endoserve-targets
    rules:
      - {record: "endoserve:target:room_frames_per_second", expr: vector(30), labels: {job: endoserve}}
      - {record: "endoserve:target:p95_seconds", expr: vector(0.033), labels: {job: endoserve}}
      - {record: "endoserve:target:max_unreadable_ratio", expr: vector(0.5), labels: {job: endoserve}}
      - {record: "endoserve:target:role_frames_per_second", expr: vector(2.6), labels: {job: endoserve, role: bleeding}}
      - {record: "endoserve:target:role_frames_per_second", expr: vector(17), labels: {job: endoserve, role: detector}}
      - {record: "endoserve:target:role_frames_per_second", expr: vector(4.5), labels: {job: endoserve, role: localizer}}
      - {record: "endoserve:target:role_frames_per_second", expr: vector(77), labels: {job: endoserve, role: pathology}}
