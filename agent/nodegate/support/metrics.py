"""The metrics that the agent counts itself. `observe.scrape` has those that are read at each scrape."""

from prometheus_client import Counter, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

APPLY = Histogram("nodegate_event_to_kernel_seconds", "From a decoded event to its commit.", buckets=_SECONDS)
ADD = Histogram("nodegate_cni_add_seconds", "Time in each phase of CNI ADD.", ["phase"], buckets=_SECONDS)
ADD_FAILURES = Counter("nodegate_cni_add_failures", "ADDs that were refused.")
UNCHAINED_PODS = Counter("nodegate_pods_without_add", "Pods that started without our ADD.")
PEER_WAITS = Counter("nodegate_peer_waits", "Waits for another node during ADD.", ["result"])
TRANSACTIONS = Counter("nodegate_transactions", "Committed nftables transactions.")
FAILED_TRANSACTIONS = Counter("nodegate_transaction_failures", "Batches that the kernel refused.")
REBUILDS = Counter("nodegate_rebuilds", "Transactions that replaced the tables whole.")
REPAIRS = Counter("nodegate_repairs", "Changes by another program that were undone.")
FLOWS_DELETED = Counter("nodegate_conntrack_deletions", "Stale conntrack entries that were deleted.")
STATUS_WRITES = Counter("nodegate_status_writes", "Writes to a Service's status.")

for _phase in ("lookup", "commit", "peers", "total"):
    ADD.labels(_phase)
for _result in ("confirmed", "timeout", "skipped", "no_agent"):
    PEER_WAITS.labels(_result)
