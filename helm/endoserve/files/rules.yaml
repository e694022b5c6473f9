# The chart replaces the `job` label's value, and adds the endoserve:target:* series from its values.
# With no traffic the ratios are NaN, so every comparison is false and no alert fires.
groups:
  - name: endoserve
    rules:
      - record: endoserve:frames:rate1m
        expr: sum by (job) (rate(endoserve_frames_total{job="endoserve"}[1m]))
      - record: endoserve:frames_lost:rate1m
        expr: |
          sum by (job) (rate(endoserve_frames_dropped_total{job="endoserve"}[1m]))
          + sum by (job) (rate(endoserve_calls_total{job="endoserve", method="AnalyzeFrame", code=~"RESOURCE_EXHAUSTED|UNAVAILABLE|DEADLINE_EXCEEDED|CANCELLED|INTERNAL"}[1m]))
      # The rate of analyzed frames for a room that sends at the target rate.
      - record: endoserve:room_frames:rate1m
        expr: |
          endoserve:frames:rate1m{job="endoserve"} / (endoserve:frames:rate1m + endoserve:frames_lost:rate1m)
          * on (job) endoserve:target:room_frames_per_second
      - record: endoserve:within_budget:ratio
        expr: |
          sum by (job) (rate(endoserve_frames_within_budget_total{job="endoserve"}[1m]))
          / (endoserve:frames:rate1m + endoserve:frames_lost:rate1m)
      - record: endoserve:frame_seconds:p95
        expr: histogram_quantile(0.95, sum by (job, le) (rate(endoserve_frame_seconds_bucket{job="endoserve"}[1m])))
      - record: endoserve:stage_seconds:p95
        expr: histogram_quantile(0.95, sum by (job, stage, le) (rate(endoserve_stage_seconds_bucket{job="endoserve"}[1m])))
      - record: endoserve:model_seconds:p95
        expr: histogram_quantile(0.95, sum by (job, model, le) (rate(endoserve_model_seconds_bucket{job="endoserve"}[1m])))
      # The reciprocal of the mean latency, which is how the papers report frame rates.
      - record: endoserve:role_frames:per_second
        expr: |
          sum by (job, role) (rate(endoserve_model_seconds_count{job="endoserve"}[1m]))
          / sum by (job, role) (rate(endoserve_model_seconds_sum{job="endoserve"}[1m]))

      - alert: EndoserveDown
        expr: absent(endoserve_ready{job="endoserve"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica is ready, so no frame is being analyzed.
          runbook: Notify the procedure rooms, then run `endoserve cluster`, which reports why each pod isn't ready.
      - alert: EndoserveModelFailing
        expr: sum by (job, model) (rate(endoserve_model_failures_total{job="endoserve"}[1m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A model repeatedly fails, times out or returns invalid output.
          runbook: Read Triton's log. If the failures began with an upgrade, run `helm rollback`.
      - alert: EndoserveInternalErrors
        expr: sum by (job) (rate(endoserve_calls_total{job="endoserve", code="INTERNAL"}[1m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Calls repeatedly fail with status INTERNAL.
          runbook: The orchestrator's log has the traceback. Roll back, and report the bug.
      - alert: EndoserveFramesLost
        expr: endoserve:room_frames:rate1m{job="endoserve"} < on (job) 0.98 * endoserve:target:room_frames_per_second
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Over 2% of frames are dropped, rejected or failed.
          runbook: Add orchestrator replicas, or Triton replicas if model latency has risen.
      - alert: EndoserveSlow
        # The rate condition excludes occasional still images, which aren't live video.
        expr: |
          endoserve:frame_seconds:p95{job="endoserve"} > on (job) endoserve:target:p95_seconds
          and on (job) endoserve:frames:rate1m > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The 95th percentile of latency is over its target.
          runbook: Check the dashboard. Add orchestrator replicas if stage latency rose, or Triton replicas if model latency rose.
      - alert: EndoserveRoleUnderFloor
        expr: |
          endoserve:role_frames:per_second{job="endoserve"} < on (job, role) endoserve:target:role_frames_per_second
          and on (job) endoserve:frames:rate1m > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A model's frame rate is below the minimum for its role.
          runbook: Check that Triton has its GPU, and that the pods' CPUs aren't throttled.
      - alert: EndoserveFramesUnreadable
        expr: |
          sum by (job) (rate(endoserve_frames_total{job="endoserve", quality!="ok"}[30m]))
          / sum by (job) (rate(endoserve_frames_total{job="endoserve"}[30m]))
          > on (job) endoserve:target:max_unreadable_ratio
          and on (job) endoserve:frames:rate1m > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Too many frames are unreadable, so the absence of findings in them means nothing.
          runbook: Check "Frames per second by quality" on the dashboard, then the capture card, the video signal and the screen layout.
      - alert: EndoserveFramesUndecodable
        expr: |
          sum by (job) (rate(endoserve_frames_undecodable_total{job="endoserve"}[1m]))
          > 0.01 * endoserve:frames:rate1m
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of stream frames can't be decoded.
          runbook: The `detail` field of each response gives the cause. Check the sender's pixel format, size and stride.
      - alert: EndoserveAuditLinesLost
        expr: sum by (job) (delta(endoserve_audit_lines_lost{job="endoserve"}[15m]) > 0)
        labels: {severity: warning}
        annotations:
          summary: Calls are missing from the audit log.
          runbook: The orchestrator's stdout is blocked or closed. Check the node's log collector and disk.
      - alert: EndoserveCredentialExpiring
        expr: min by (job, kind, name) (endoserve_credential_expiry_timestamp_seconds{job="endoserve"}) - time() < 14 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A certificate or token expires within 14 days, or has expired.
          runbook: Renew the credential that `kind` and `name` identify, or remove an unused token. Restart Triton after renewing its certificate.

  # Case mix varies by the hour, so these rules compare one day with the week before it. They group
  # by role, so that a new model is compared with the one that it replaced.
  - name: endoserve-drift
    interval: 2m
    rules:
      - record: endoserve:analyzed_frames:increase1d
        expr: sum by (job, role) (increase(endoserve_model_runs_total{job="endoserve", status="analysed"}[1d]))
      - record: endoserve:findings_per_frame:ratio1d
        expr: |
          sum by (job, role) (increase(endoserve_model_findings_total{job="endoserve"}[1d]))
          / sum by (job, role) (increase(endoserve_model_runs_total{job="endoserve"}[1d]))
      - record: endoserve:findings_per_frame:relative_to_week
        expr: |
          endoserve:findings_per_frame:ratio1d / (
            sum by (job, role) (increase(endoserve_model_findings_total{job="endoserve"}[7d] offset 1d))
            / sum by (job, role) (increase(endoserve_model_runs_total{job="endoserve"}[7d] offset 1d))
          )
      - record: endoserve:mean_score:change_from_week
        expr: |
          sum by (job, role) (increase(endoserve_model_score_sum{job="endoserve"}[1d]))
          / sum by (job, role) (increase(endoserve_model_score_count{job="endoserve"}[1d]))
          - sum by (job, role) (increase(endoserve_model_score_sum{job="endoserve"}[7d] offset 1d))
          / sum by (job, role) (increase(endoserve_model_score_count{job="endoserve"}[7d] offset 1d))

      # The finding alerts cover only polyps, because a day without bleeding is normal. 200,000
      # frames are about two hours of video, or several procedures.
      - alert: EndoserveFindingsStopped
        expr: |
          endoserve:findings_per_frame:ratio1d{job="endoserve", role=~"localizer|detector"} == 0
          and endoserve:analyzed_frames:increase1d > 200000
        labels: {severity: critical}
        annotations:
          summary: A polyp model has analyzed hours of video without reporting a polyp in any frame.
          runbook: Run `helm test`, which fails if a model misses the synthetic polyp. Then check the rooms' pixel format and channel order.
      - alert: EndoserveFindingsDrift
        expr: |
          (
            (endoserve:findings_per_frame:relative_to_week{job="endoserve", role=~"localizer|detector"} > 0) < 1 / 3
            or endoserve:findings_per_frame:relative_to_week{job="endoserve", role=~"localizer|detector"} > 3
          )
          and endoserve:analyzed_frames:increase1d > 200000
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A polyp model's rate of findings differs from the previous week's by more than a factor of 3.
          runbook: Check for a new model, endoscope, processor setting or capture card, and review a recent recording.
      - alert: EndoserveScoresDrift
        expr: |
          abs(endoserve:mean_score:change_from_week{job="endoserve"}) > 0.2
          and sum by (job, role) (increase(endoserve_model_score_count{job="endoserve"}[1d])) > 10000
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A model's mean score differs from the previous week's by more than 0.2.
          runbook: Check for a new model, endoscope, processor setting or capture card, and review a recent recording.
