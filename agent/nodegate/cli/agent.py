"""The two commands that program the kernel."""

import os
from pathlib import Path
from typing import Any

import click

from . import flags
from .flags import flag, switch

_log_format = flag("log-format", "How log lines look.", type=click.Choice(["text", "json"]), default="text")
# The plugin gives ADD 40 seconds in all, so the wait must stay well below that.
_MIN_PEER_WAIT, _MAX_PEER_WAIT = 0.1, 20


@click.command()
@flag("node-name", "This node's name in the cluster.", required=True)
@flags.kubeconfig
@flags.manifests
@flags.run_dir
@flags.cni_conf_dir
@flags.cni_bin_dir
@flag("cni-cache-dir", "The runtime's CNI results.", type=flags.PATH, default="/var/lib/cni/results")
@switch("load-balancer", "on", "Serve LoadBalancer Services.")
@switch("policy", "on", "Enforce NetworkPolicy.")
@flag("deny", "What a denied sender sees.", type=click.Choice(["drop", "reject"]), default="drop")
@flags.audit
@flag("peer-wait", "How long a new pod waits for other nodes' rules.", type=float, default=1.0, metavar="SECONDS")
@switch("fast-path", "off", "Carry established flows in eBPF.")
@flag(
    "flush-guard",
    "Keep our tables through another program's flush ruleset.",
    type=click.Choice(["auto", "twin", "off"]),
    default="auto",
)
@flags.host_root
@switch("own-class-only", "off", "Serve only the class nodegate.dev/lb.")
@flag("ip-mode", "Written to status; use Proxy under IPVS.", type=click.Choice(["VIP", "Proxy"]), default="VIP")
@flag("node-addresses", "Answer only on addresses in these ranges.", metavar="CIDR,...")
@flag("servicelb-namespace", "Where ServiceLB's pods run.", default="kube-system")
@flag("address-pool", "Virtual IPs: a CIDR or FIRST-LAST. Repeatable.", multiple=True, metavar="NAME=RANGE")
@flag("default-pool", "The pool for Services that name none.", metavar="NAME")
@flag("routed-pool", "Keep routes for this pool, in place of ARP. Repeatable.", multiple=True, metavar="NAME")
@flags.lease_namespace
@flag("http-address", "For /healthz, /readyz and /metrics.", default="127.0.0.1:9780", metavar="HOST:PORT")
@_log_format
def agent(**given: Any) -> None:
    """Run the agent on this node.

    With neither --kubeconfig nor --manifests it uses its pod's service account. Every flag is also a variable:
    --node-name is NODEGATE_NODE_NAME.

    \b
    Examples:
      nodegate agent --node-name n1 --kubeconfig /etc/nodegate/kubeconfig
      nodegate agent --node-name n1 --manifests /etc/nodegate/manifests
    """
    from nodegate.daemon import logs
    from nodegate.daemon.options import Options
    from nodegate.model import nets
    from nodegate.model.settings import Settings, parse_pools

    host, _, port = given["http_address"].rpartition(":")
    try:
        pools = parse_pools(given["address_pool"], given["routed_pool"])
        allowed = nets.parse_list(given["node_addresses"].split(",")) if given["node_addresses"] else None
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    for is_wrong, complaint in (
        (given["kubeconfig"] and given["manifests"], "give --kubeconfig or --manifests, not both"),
        (bool(given["cni_conf_dir"]) != bool(given["cni_bin_dir"]), "--cni-conf-dir and --cni-bin-dir go together"),
        (given["default_pool"] not in (None, *(each.name for each in pools)), "--default-pool names no --address-pool"),
        (pools and given["manifests"], "--address-pool needs a cluster, whose Service status records each address"),
        (not (port.isdecimal() and int(port) <= 65535), "--http-address must be HOST:PORT"),
        (
            not _MIN_PEER_WAIT <= given["peer_wait"] <= _MAX_PEER_WAIT,
            f"--peer-wait must be from {_MIN_PEER_WAIT} to {_MAX_PEER_WAIT} seconds",
        ),
    ):
        if is_wrong:
            raise click.UsageError(complaint)
    settings = Settings(
        node=given["node_name"],
        reject=given["deny"] == "reject",
        proxy_mode=given["ip_mode"] == "Proxy",
        node_addresses=allowed,
        pools=pools,
        peer_wait=given["peer_wait"],
        default_pool=given["default_pool"] or "",
        **{
            key: given[key]
            for key in ("load_balancer", "policy", "audit", "fast_path", "own_class_only", "servicelb_namespace")
        },
    )
    paths: dict[str, Any] = {
        key: each.absolute() if isinstance(each, Path) else None
        for key, each in given.items()
        if key.endswith(("_dir", "_root", "manifests"))
    }
    options = Options(
        kubeconfig=given["kubeconfig"] or "",
        lease_namespace=given["lease_namespace"],
        http_host=host.strip("[]"),
        http_port=int(port),
        flush_guard=given["flush_guard"],
        **paths,
    )
    logs.configure(given["log_format"])

    import asyncio

    from nodegate.daemon.agent import run

    asyncio.run(run(settings, options))


@click.command()
@_log_format
def klipper(log_format: str) -> None:
    """Stand in for the klipper-lb image's entry point.

    It reads SRC_PORT, SRC_RANGES, DEST_PROTO, DEST_PORT and DEST_IPS (or DEST_IP), programs its own network
    namespace, and waits for SIGTERM.

    \b
    Example:
      SRC_PORT=80 DEST_PROTO=TCP DEST_PORT=80 DEST_IPS=10.43.0.9 nodegate klipper
    """
    from nodegate.daemon import logs
    from nodegate.klipper import program

    logs.configure(log_format)
    program.run(os.environ)
