"""Reads, once, the objects that `explain` and `matrix` need."""

import gc
import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from . import display

if TYPE_CHECKING:
    from nodegate.model.cluster import Cluster


def read_cluster(
    manifests: Path | None, kubeconfig: str | None, output_format: str, namespaces: Collection[str] | None = None
) -> Cluster:
    """All that policy depends on. `namespaces` limits what is asked of an API server."""
    gc.disable()  # A short-lived process, reading many objects with no cycles.
    if manifests:
        from nodegate.sources.files.folder import load_cluster

        return load_cluster(manifests)

    with display.progress("Reading the cluster", output_format):
        import asyncio

        from nodegate.model import kinds
        from nodegate.sources.api.source import snapshot

        wanted = (kinds.NAMESPACE, kinds.NODE, kinds.POLICY, kinds.POD)
        return asyncio.run(snapshot(kubeconfig or default_kubeconfig(), wanted, namespaces))


def default_kubeconfig() -> str:
    """As kubectl chooses. An empty text means the pod's service account."""
    if from_environment := os.environ.get("KUBECONFIG"):
        return from_environment
    in_home = os.path.expanduser("~/.kube/config")
    return in_home if os.path.exists(in_home) else ""
