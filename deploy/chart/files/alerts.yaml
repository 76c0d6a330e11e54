# scripts/generate-manifests.py makes this from deploy/monitoring/alerts.yaml. Edit that file.
# Prometheus alerting rules.
groups:
  - name: nodegate
    rules:
      # Every other alert needs an agent that answers.
      - alert: NodegateAgentsAbsent
        expr: absent(nodegate_ready)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No nodegate agent answers Prometheus. If none runs, no pod can start and no rule changes."}
      - alert: NodegateNotReady
        expr: nodegate_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "New pods may not start on {{ $labels.instance }}. Run nodegate status there."}
      - alert: NodegateWatchStale
        expr: nodegate_watch_age_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} hears nothing of {{ $labels.resource }}; its rules are aging."}
      - alert: NodegateOutOfSync
        expr: nodegate_synced == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} may have a stale view of the cluster. Run nodegate status there."}
      - alert: NodegateWritesFail
        expr: increase(nodegate_api_write_failures_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot write {{ $labels.write }} to the API server."}
      - alert: NodegateInternalErrors
        expr: increase(nodegate_internal_errors_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "The agent on {{ $labels.instance }} has survived an error. See its log."}
      - alert: NodegateNoLeader
        expr: sum(nodegate_leader) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "No agent writes Service status. Ignore this where the load balancer is off."}
      - alert: NodegateRulesTamperedWith
        expr: increase(nodegate_repairs_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Another program changed the rules on {{ $labels.instance }}."}
      - alert: NodegateTransactionsFail
        expr: increase(nodegate_transaction_failures_total[5m]) > 0
        labels: {severity: critical}
        annotations: {summary: "The kernel on {{ $labels.instance }} refuses new rules."}
      - alert: NodegatePodsBypassThePlugin
        expr: increase(nodegate_pods_without_add_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Pods start without the plugin on {{ $labels.instance }}. Run nodegate doctor there."}
      - alert: NodegatePeersSilent
        expr: increase(nodegate_peer_waits_total{result=~"timeout|skipped"}[15m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Other agents do not answer {{ $labels.instance }} on TCP 9781."}
      - alert: NodegateAuditModeLeftOn
        expr: nodegate_audited_pods > 0
        for: 7d
        labels: {severity: info}
        annotations: {summary: "Policies on {{ $labels.instance }} only report."}
      - alert: NodegateServicePending
        expr: max by (service) (nodegate_service_pending) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The Service {{ $labels.service }} has no address. Describe it to see why."}
      # A pool of one or two addresses is meant to be full.
      - alert: NodegatePoolNearlyFull
        expr: nodegate_pool_used >= 0.85 * (nodegate_pool_used + nodegate_pool_free) and nodegate_pool_used > 2
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The pool {{ $labels.pool }} has few free {{ $labels.family }} addresses, or none."}
      - alert: NodegateAddressUnserved
        expr: max by (address, service) (nodegate_address_served) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No node announces {{ $labels.address }}. Describe the Service {{ $labels.service }}."}
