# For `promtool test rules`. Each rule has a series that must fire and one that must not.
rule_files: [../../dashboards/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'shoal_queued_members{model="stuck"}', values: 500x30}
      - {series: 'shoal_members_total{model="stuck",outcome="answered"}', values: 100x30}
      - {series: 'shoal_queued_members{model="busy"}', values: 500x30}
      - {series: 'shoal_members_total{model="busy",outcome="answered"}', values: 0+1000x30}
      - {series: 'shoal_members_total{model="busy",outcome="failed"}', values: 0+1x30}
      - {series: 'shoal_queued_members{model="idle"}', values: 0x30}
      - {series: 'shoal_members_total{model="idle",outcome="answered"}', values: 100x30}
      - {series: 'shoal_members_total{model="failing",outcome="answered"}', values: 0+1000x30}
      - {series: 'shoal_members_total{model="failing",outcome="failed"}', values: 0+8x30}
      - {series: 'shoal_emulator_error{model="wrong",source="audit"}', values: 0.2x30}
      - {series: 'shoal_emulator_error{model="right",source="audit"}', values: 0.002x30}
      - {series: 'shoal_emulator_error{model="young",source="training"}', values: 0.2x30}
      - {series: 'shoal_training_loss{model="growing"}', values: 0.1x10 1+1x20}
      - {series: 'shoal_training_steps_total{model="growing"}', values: 0+60x30}
      - {series: 'shoal_training_loss{model="lost"}', values: 0.1x20 NaN NaN NaN NaN NaN}
      - {series: 'shoal_training_steps_total{model="lost"}', values: 0+60x30}
      - {series: 'shoal_training_loss{model="falling"}', values: 3-0.09x30}
      - {series: 'shoal_training_steps_total{model="falling"}', values: 0+60x30}
      - {series: 'shoal_requests_total{instance="broken",code="503"}', values: 0+1x30}
      - {series: 'shoal_requests_total{instance="picky",code="422"}', values: 0+9x30}
    alert_rule_test:
      - eval_time: 25m
        alertname: StudyStalled
        exp_alerts:
          - exp_labels: {severity: warning, model: stuck}
            exp_annotations: {summary: "stuck has members waiting, and finishes none"}
      - eval_time: 25m
        alertname: MembersFailing
        exp_alerts:
          - exp_labels: {severity: warning, model: failing}
            exp_annotations: {summary: Over 0.5% of the members of failing fail}
      - eval_time: 25m
        alertname: EmulatorErrorHigh
        exp_alerts:
          - exp_labels: {severity: warning, model: wrong, source: audit}
            exp_annotations: {summary: wrong erred by over 5% in its latest audit}
      - eval_time: 25m
        alertname: TrainingDiverging
        exp_alerts:
          - exp_labels: {severity: warning, model: growing}
            exp_annotations: {summary: "The loss in training for growing has grown tenfold, or is not a number"}
          - exp_labels: {severity: warning, model: lost}
            exp_annotations: {summary: "The loss in training for lost has grown tenfold, or is not a number"}
      - eval_time: 25m
        alertname: RequestsFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: broken}
            exp_annotations: {summary: broken answers with server errors}
