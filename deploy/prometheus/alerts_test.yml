# promtool test rules alerts_test.yml
rule_files:
  - alerts.yml

tests:
  - name: a sick node alerts unless it is held, and goes on doing so under a new leader
    interval: 1m
    input_series:
      - { series: 'gpufarm_node_state{job="gpufarm", instance="a", node="sick", state="unhealthy"}', values: 1x9 stale }
      - { series: 'gpufarm_node_state{job="gpufarm", instance="b", node="sick", state="unhealthy"}', values: _x10 1x10 }
      - { series: 'gpufarm_node_state{job="gpufarm", instance="a", node="held", state="unhealthy"}', values: 1x20 }
      - { series: 'gpufarm_node_held{job="gpufarm", instance="a", node="held"}', values: 1x20 }
      - { series: 'gpufarm_node_state{job="gpufarm", instance="a", node="slow", state="unhealthy"}', values: 0x20 }
      - { series: 'gpufarm_node_state{job="gpufarm", instance="a", node="slow", state="degraded"}', values: 1x20 }
      - { series: 'gpufarm_node_held{job="gpufarm", instance="a", node="slow"}', values: 0x20 }
    alert_rule_test:
      - eval_time: 10m
        alertname: GpuNodeUnhealthy
        exp_alerts:
          - exp_labels: { job: gpufarm, node: sick, severity: critical }
            exp_annotations: { summary: "sick is unhealthy: `farmctl health sick` says why" }
      - eval_time: 10m
        alertname: GpuNodeDegraded
        exp_alerts: []
      - eval_time: 16m
        alertname: GpuNodeDegraded
        exp_alerts:
          - exp_labels: { job: gpufarm, node: slow, severity: warning }
            exp_annotations: { summary: "slow is degraded: `farmctl health slow` says why" }

  - name: a bad node that could not be drained alerts, and one that was does not
    interval: 1m
    input_series:
      - { series: 'gpufarm_node_service{job="gpufarm", instance="a", node="first", state="drained"}', values: 1x5 }
      - { series: 'gpufarm_node_service{job="gpufarm", instance="a", node="second", state="drain_withheld"}', values: 1x5 }
    alert_rule_test:
      - eval_time: 3m
        alertname: GpuNodeNotDrained
        exp_alerts:
          - exp_labels: { job: gpufarm, node: second, state: drain_withheld, severity: critical }
            exp_annotations: { summary: "second is bad and still takes jobs (drain_withheld): drain it by hand" }

  - name: a node that is away is not taken for one that has lost its GPUs
    interval: 1m
    input_series:
      - { series: 'gpufarm_node_gpus_expected{job="gpufarm", instance="a", node="short"}', values: 8x20 }
      - { series: 'gpufarm_node_gpus_seen{job="gpufarm", instance="a", node="short"}', values: 7x20 }
      - { series: 'gpufarm_node_connected{job="gpufarm", instance="a", node="short"}', values: 1x20 }
      - { series: 'gpufarm_node_gpus_expected{job="gpufarm", instance="a", node="whole"}', values: 8x20 }
      - { series: 'gpufarm_node_gpus_seen{job="gpufarm", instance="a", node="whole"}', values: 8x20 }
      - { series: 'gpufarm_node_connected{job="gpufarm", instance="a", node="whole"}', values: 1x20 }
      - { series: 'gpufarm_node_gpus_expected{job="gpufarm", instance="a", node="away"}', values: 8x20 }
      - { series: 'gpufarm_node_gpus_seen{job="gpufarm", instance="a", node="away"}', values: 0x20 }
      - { series: 'gpufarm_node_connected{job="gpufarm", instance="a", node="away"}', values: 0x20 }
    alert_rule_test:
      - eval_time: 16m
        alertname: GpuMissing
        exp_alerts:
          - exp_labels: { job: gpufarm, node: short, severity: critical }
            exp_annotations: { summary: "short lacks 1 of its GPUs" }
      - eval_time: 10m
        alertname: GpuNodeNotConnected
        exp_alerts: []
      - eval_time: 16m
        alertname: GpuNodeNotConnected
        exp_alerts:
          - exp_labels: { job: gpufarm, node: away, severity: warning }
            exp_annotations: { summary: "The agent of away is not connected" }

  - name: a connected node may be unknown for some hours
    interval: 1m
    input_series:
      - { series: 'gpufarm_node_state{job="gpufarm", instance="a", node="new", state="unknown"}', values: 1x400 }
      - { series: 'gpufarm_node_connected{job="gpufarm", instance="a", node="new"}', values: 1x400 }
      - { series: 'gpufarm_node_state{job="gpufarm", instance="a", node="away", state="unknown"}', values: 1x400 }
      - { series: 'gpufarm_node_connected{job="gpufarm", instance="a", node="away"}', values: 0x400 }
    alert_rule_test:
      - eval_time: 5h
        alertname: GpuNodeUnproven
        exp_alerts: []
      - eval_time: 6h5m
        alertname: GpuNodeUnproven
        exp_alerts:
          - exp_labels: { job: gpufarm, node: new, severity: info }
            exp_annotations: { summary: "new has no fresh pass: `farmctl submit --nodes new` tests it" }

  - name: a standby is no leader
    interval: 1m
    input_series:
      - { series: 'gpufarm_leader{job="gpufarm", instance="a"}', values: 1x9 stale }
      - { series: 'gpufarm_leader{job="gpufarm", instance="b"}', values: 0x20 }
    alert_rule_test:
      - eval_time: 9m
        alertname: GpuFarmHasNoLeader
        exp_alerts: []
      - eval_time: 14m
        alertname: GpuFarmHasNoLeader
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No coordinator leads, so nothing is tested and no alert about a node can fire" }

  - name: a coordinator falls behind after 20 minutes
    interval: 1m
    input_series:
      - { series: 'gpufarm_commit_duration_seconds_bucket{job="gpufarm", le="1"}', values: 0+60x20 1200x30 }
      - { series: 'gpufarm_commit_duration_seconds_bucket{job="gpufarm", le="2.5"}', values: 0+60x51 }
      - { series: 'gpufarm_commit_duration_seconds_bucket{job="gpufarm", le="+Inf"}', values: 0+60x51 }
      - { series: 'gpufarm_queue_depth{job="gpufarm"}', values: 3x20 256x30 }
      - { series: 'gpufarm_results_total{job="gpufarm", outcome="pass"}', values: 0+100x51 }
      - { series: 'gpufarm_results_total{job="gpufarm", outcome="error"}', values: 0+1x20 20+50x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: GpuFarmCommitsSlow
        exp_alerts: []
      - eval_time: 20m
        alertname: GpuFarmBacklogged
        exp_alerts: []
      - eval_time: 20m
        alertname: GpuFarmTestsErring
        exp_alerts: []
      - eval_time: 45m
        alertname: GpuFarmCommitsSlow
        exp_alerts:
          - exp_labels: { job: gpufarm, severity: warning }
            exp_annotations: { summary: "The coordinator's commits take over a second: check its disk or its database" }
      - eval_time: 45m
        alertname: GpuFarmBacklogged
        exp_alerts:
          - exp_labels: { job: gpufarm, severity: warning }
            exp_annotations: { summary: "Results come faster than the coordinator stores them, and wait in the agents' spools" }
      - eval_time: 45m
        alertname: GpuFarmTestsErring
        exp_alerts:
          - exp_labels: { job: gpufarm, severity: warning }
            exp_annotations: { summary: "Over 5% of tests end in error, which is the set-up's fault and not the GPUs'" }
