"""`nodegate agent`.

To add a flag, declare it on `agent`, and pass it on in `_settings` if it changes the rules that are planned, or in
`_options` if only the running process needs it.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import flags, variables
from .flags import flag, switch

if TYPE_CHECKING:
    from nodegate.daemon.options import Options
    from nodegate.model.settings import Settings

# The plugin gives ADD 40 seconds in all, so the wait must stay well below that.
_MIN_PEER_WAIT = 0.1
_MAX_PEER_WAIT = 20
_MAX_PORT = 65535


@click.command()
@flag("node-name", "This node's name in the cluster.", required=True)
@flags.kubeconfig
@flags.manifests
@flags.run_dir
@flags.cni_conf_dir
@flags.cni_bin_dir
@flags.lib_dir
@flag("cni-cache-dir", "The runtime's CNI results.", type=flags.PATH, default="/var/lib/cni/results")
@switch("load-balancer", "on", "Serve LoadBalancer Services.")
@switch("policy", "on", "Enforce NetworkPolicy.")
@flag("deny", "What a denied sender sees.", type=flags.Choice(["drop", "reject"]), default="drop")
@flags.audit
@flag("peer-wait", "How long a new pod waits for other nodes' rules.", type=float, default=1.0, metavar="SECONDS")
@switch("fast-path", "off", "Carry established flows in eBPF.")
@flag(
    "flush-guard",
    "Keep our tables through another program's flush ruleset.",
    type=flags.Choice(["auto", "twin", "off"], on="auto"),
    default="auto",
)
@flags.host_root
@switch("own-class-only", "off", "Serve only the class nodegate.dev/lb.")
@flag("ip-mode", "Written to status; use Proxy under IPVS.", type=flags.Choice(["VIP", "Proxy"]), default="VIP")
@flag("node-addresses", "Answer only on addresses in these ranges.", metavar="CIDR,...")
@flag("servicelb-namespace", "Where ServiceLB's pods run.", default="kube-system")
@flag("address-pool", "Virtual IPs: a CIDR or FIRST-LAST. Repeatable.", multiple=True, metavar="NAME=RANGE")
@flag("default-pool", "The pool for Services that name none.", metavar="NAME")
@flag("routed-pool", "Keep routes for this pool, in place of ARP. Repeatable.", multiple=True, metavar="NAME")
@flags.lease_namespace
@flag("http-address", "For /healthz, /readyz and /metrics.", default="127.0.0.1:9780", metavar="HOST:PORT")
@flags.log_format
def agent(**given: Any) -> None:
    """Run the agent on this node.

    With neither --kubeconfig nor --manifests it uses its pod's service account. Every flag is also a variable:
    --node-name is NODEGATE_NODE_NAME.

    \b
    Examples:
      nodegate agent --node-name n1 --kubeconfig /etc/nodegate/kubeconfig
      nodegate agent --node-name n1 --manifests /etc/nodegate/manifests
    """
    import dataclasses
    import logging

    from nodegate.daemon import logs

    settings, options = _settings(given), _options(given)
    options = dataclasses.replace(options, unknown_variables=variables.unknown())
    logs.configure(given["log_format"])
    for sentence in options.unknown_variables:
        logging.getLogger(__name__).warning("%s", sentence)

    import asyncio

    from nodegate.daemon.agent import run

    asyncio.run(run(settings, options))


def _settings(given: dict[str, Any]) -> Settings:
    from nodegate.model import nets
    from nodegate.model.pools import parse_flags
    from nodegate.model.settings import Settings

    try:
        pools = parse_flags(given["address_pool"], given["routed_pool"], given["default_pool"])
        node_addresses = nets.parse_list(given["node_addresses"].split(",")) if given["node_addresses"] else None
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    if not _MIN_PEER_WAIT <= given["peer_wait"] <= _MAX_PEER_WAIT:
        raise click.UsageError(f"--peer-wait must be from {_MIN_PEER_WAIT} to {_MAX_PEER_WAIT} seconds")
    return Settings(
        node=given["node_name"],
        load_balancer=given["load_balancer"],
        policy=given["policy"],
        reject=given["deny"] == "reject",
        audit=given["audit"],
        fast_path=given["fast_path"],
        own_class_only=given["own_class_only"],
        proxy_mode=given["ip_mode"] == "Proxy",
        node_addresses=node_addresses,
        servicelb_namespace=given["servicelb_namespace"],
        pools=pools,
        peer_wait=given["peer_wait"],
    )


def _options(given: dict[str, Any]) -> Options:
    from nodegate.daemon.options import Options

    if given["kubeconfig"] and given["manifests"]:
        raise click.UsageError("give --kubeconfig or --manifests, not both")
    if bool(given["cni_conf_dir"]) != bool(given["cni_bin_dir"]):
        raise click.UsageError("--cni-conf-dir and --cni-bin-dir go together")
    http_host, http_port = _parse_http_address(given["http_address"])
    return Options(
        run_dir=given["run_dir"].absolute(),
        kubeconfig=given["kubeconfig"] or "",
        manifests=_absolute_if_given(given["manifests"]),
        cni_conf_dir=_absolute_if_given(given["cni_conf_dir"]),
        cni_bin_dir=_absolute_if_given(given["cni_bin_dir"]),
        lib_dir=_absolute_if_given(given["lib_dir"]),
        cni_cache_dir=given["cni_cache_dir"].absolute(),
        lease_namespace=given["lease_namespace"],
        http_host=http_host,
        http_port=http_port,
        flush_guard=given["flush_guard"],
        host_root=given["host_root"].absolute(),
    )


def _parse_http_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > _MAX_PORT:
        raise click.UsageError("--http-address must be HOST:PORT")
    return host.strip("[]"), int(port)


def _absolute_if_given(path: Path | None) -> Path | None:
    return path.absolute() if path else None
