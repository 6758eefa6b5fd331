groups:
  - name: shoal
    rules:
      - alert: StudyStalled
        expr: sum by (model) (shoal_queued_members) > 0 and sum by (model) (increase(shoal_members_total[10m])) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has members waiting, and finishes none"
      # A study fails at 1%.
      - alert: MembersFailing
        expr: >-
          sum by (model) (increase(shoal_members_total{outcome="failed"}[10m]))
          > 0.005 * sum by (model) (increase(shoal_members_total[10m]))
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Over 0.5% of the members of {{ $labels.model }} fail"
      - alert: EmulatorErrorHigh
        expr: shoal_emulator_error{source=~"audit|validation"} > 0.05
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} erred by over 5% in its latest {{ $labels.source }}"
      # A number differs from itself only if it is NaN.
      - alert: TrainingDiverging
        expr: >-
          (shoal_training_loss > 10 * min_over_time(shoal_training_loss[30m]) or shoal_training_loss != shoal_training_loss)
          and increase(shoal_training_steps_total[5m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The loss in training for {{ $labels.model }} has grown tenfold, or is not a number"
      - alert: RequestsFailing
        expr: sum by (instance) (increase(shoal_requests_total{code=~"5.."}[5m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} answers with server errors"
