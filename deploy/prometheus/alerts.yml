# Alerts for one farm, scraped as the job "gpufarm". Each drops the label `instance`, so that a change
# of leader neither resolves an alert nor raises it again. A node that is on hold raises none.
groups:
  - name: gpufarm-nodes
    rules:
      - alert: GpuNodeUnhealthy
        expr: |
          max by (job, node) (gpufarm_node_state{state="unhealthy"}) == 1
          unless on (job, node) gpufarm_node_held == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node }} is unhealthy: `farmctl health {{ $labels.node }}` says why"
      - alert: GpuNodeDegraded
        expr: |
          max by (job, node) (gpufarm_node_state{state="degraded"}) == 1
          unless on (job, node) gpufarm_node_held == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} is degraded: `farmctl health {{ $labels.node }}` says why"
      - alert: GpuNodeNotDrained
        expr: |
          max by (job, node, state) (gpufarm_node_service{state=~"drain_withheld|drain_failed"}) == 1
          unless on (job, node) gpufarm_node_held == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node }} is bad and still takes jobs ({{ $labels.state }}): drain it by hand"
      - alert: GpuMissing
        expr: |
          max by (job, node) (
            gpufarm_node_gpus_expected - gpufarm_node_gpus_seen and gpufarm_node_connected == 1
          ) > 0
          unless on (job, node) gpufarm_node_held == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node }} lacks {{ $value }} of its GPUs"
      - alert: GpuNodeNotConnected
        expr: |
          max by (job, node) (gpufarm_node_connected) == 0
          unless on (job, node) gpufarm_node_held == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The agent of {{ $labels.node }} is not connected"
      - alert: GpuNodeUnproven
        expr: |
          max by (job, node) (gpufarm_node_state{state="unknown"} and on (job, node) gpufarm_node_connected == 1) == 1
          unless on (job, node) gpufarm_node_held == 1
        for: 6h
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.node }} has no fresh pass: `farmctl submit --nodes {{ $labels.node }}` tests it"

  - name: gpufarm-coordinator
    rules:
      - alert: GpuFarmHasNoLeader
        expr: absent(gpufarm_leader{job="gpufarm"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No coordinator leads, so nothing is tested and no alert about a node can fire"
      - alert: GpuFarmCommitsSlow
        expr: |
          histogram_quantile(0.9, sum by (job, le) (rate(gpufarm_commit_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The coordinator's commits take over a second: check its disk or its database"
      - alert: GpuFarmBacklogged
        expr: max by (job) (gpufarm_queue_depth) >= 200
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Results come faster than the coordinator stores them, and wait in the agents' spools"
      - alert: GpuFarmTestsErring
        expr: |
          sum by (job) (increase(gpufarm_results_total{outcome="error"}[30m]))
          > 10 + 0.05 * sum by (job) (increase(gpufarm_results_total[30m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of tests end in error, which is the set-up's fault and not the GPUs'"
