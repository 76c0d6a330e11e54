"""Flags that several commands share. Each can also be given as NODEGATE_ and its name in capitals."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nodegate.cni.plugin import DEFAULT_RUN_DIR

if TYPE_CHECKING:
    from nodegate.model.cluster import Cluster

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
PATH = click.Path(path_type=Path)


def flag(name: str, about: str, **details: Any) -> Decorator:
    return click.option(f"--{name}", envvar=f"NODEGATE_{name.upper().replace('-', '_')}", help=about, **details)


def switch(name: str, default: str, about: str) -> Decorator:
    return flag(name, about, type=click.Choice(["on", "off"]), default=default, callback=lambda _c, _p, v: v == "on")


def output(*more: str) -> Decorator:
    return click.option(
        "-o", "--output", type=click.Choice(["text", "json", *more]), default="text", help="The format."
    )


run_dir = flag("run-dir", "The agent's socket and state.", type=PATH, default=DEFAULT_RUN_DIR)
kubeconfig = flag("kubeconfig", "Credentials for the cluster.", type=click.Path(exists=True, dir_okay=False))
manifests = flag(
    "manifests", "YAML or JSON files, in place of a cluster.", type=click.Path(exists=True, path_type=Path)
)
cni_conf_dir = flag("cni-conf-dir", "The runtime's network configurations.", type=PATH)
cni_bin_dir = flag("cni-bin-dir", "The runtime's CNI plugins.", type=PATH)
lease_namespace = flag("lease-namespace", "Where the agents keep their Leases.", default="kube-system")
host_root = flag("host-root", "Where the host's /etc and /usr are.", type=PATH, default="/")
audit = switch("audit", "off", "Report what policy would drop, and let it through.")


def usual_kubeconfig(given: str | None) -> str:
    """As kubectl chooses; nothing means the pod's service account."""
    home = os.path.expanduser("~/.kube/config")
    return given or os.environ.get("KUBECONFIG") or (home if os.path.exists(home) else "")


def read_cluster(files: Path | None, credentials: str | None, namespaces: Collection[str] = ("",)) -> Cluster:
    """All that policy depends on."""
    import gc

    gc.disable()  # A short-lived process, reading many objects with no cycles.
    if files:
        from nodegate.sources.files.folder import load_cluster

        return load_cluster(files)
    import asyncio

    from nodegate.model import kinds
    from nodegate.sources.api.source import snapshot

    wanted = kinds.NAMESPACE, kinds.NODE, kinds.POLICY, kinds.POD
    return asyncio.run(snapshot(usual_kubeconfig(credentials), wanted, namespaces))
