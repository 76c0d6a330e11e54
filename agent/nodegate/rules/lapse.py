"""Makes our rules lapse with the pod bridge that they were made for.

k3s-killall.sh and k3s-uninstall.sh kill the agent and delete the bridge, and leave our tables. A later cluster on the
host has a bridge of the same name and pods with the same addresses, which those tables would cut off. The kernel never
gives the new bridge the old one's index, so the rules can tell, with no agent and no time-out:

- A packet on a bridge with that name and another index is never denied, and the first one is noted in `REPLACED`.
- From then on no packet is denied or sent to a Service's backend, on any interface.
- Before then, once the host has lost the bridge's address, Services leave their ports to the host.

A running agent names the new bridge in its next commit, which comes before any pod on that bridge starts.
"""

from collections.abc import Iterator
from typing import NamedTuple

from nodegate.model import nets
from nodegate.model.nets import VERSIONS
from nodegate_dataplane.nft.ruleset import Chain, Hook, Part, Set

from .sets import IP, constant

ACCEPT_IF_REPLACED = "accept_if_bridge_replaced"
ACCEPT_IF_GONE = {version: f"accept_if_bridge_gone{version}" for version in VERSIONS}
# Packets add the index of the bridge that has been replaced.
REPLACED = Set("replaced_bridge", ("integer",), options=("size 16", "flags dynamic"))
# The bridge table cannot see which bridge a frame is on. So it gives a frame that claims a pod's address this
# priority, and leaves the verdict to `CHECK_BRIDGE`.
SUSPECT_PRIORITY = "9780:2"
# Before defragmentation, at -400, so that a forged fragment joins no other datagram.
CHECK_BRIDGE = Chain(
    "check_pod_bridge",
    (f"meta priority {SUSPECT_PRIORITY} goto deny_forged", "goto notice_new_bridge"),
    Hook("filter", "prerouting", -448),
)

# nft lists an index as its interface's name, and could not load a saved ruleset before that interface exists.
# With this bit set, the number is no interface's.
_UNUSED_BIT = 1 << 30


class PodBridge(NamedTuple):
    name: str
    number: int | None = None  # Its index. None where the node has no pod yet, and so no bridge.
    addresses: tuple[str, ...] = ()  # At most one of each family.


def parts(bridge: PodBridge | None) -> Iterator[Part]:
    """With no bridge, nothing lapses."""
    gone_rules = {nets.version(address): _accept_if_gone(address) for address in (bridge.addresses if bridge else ())}
    for version, name in ACCEPT_IF_GONE.items():
        yield Chain(name, gone_rules.get(version, ()))
    if bridge is None:
        yield Chain("notice_new_bridge", ())
        yield Chain(ACCEPT_IF_REPLACED, ())
        return
    key = constant(bridge.number or 0)
    # A node's first sandbox sends multicast while its ADD waits for an agent. Only a pod that runs sends more.
    is_proof = "" if bridge.number else " meta pkttype host"
    yield REPLACED
    yield CHECK_BRIDGE
    yield Chain("notice_new_bridge", (f"{_on_new_bridge(bridge, 'iif')}{is_proof} add @{REPLACED.name} {{ {key} }}",))
    evidence = (f"{key} @{REPLACED.name}", _on_new_bridge(bridge, "iif"), _on_new_bridge(bridge, "oif"))
    yield Chain(ACCEPT_IF_REPLACED, tuple(f"{match} accept" for match in evidence))


def _accept_if_gone(address: str) -> tuple[str, ...]:
    """For a flow's first packet, before DNAT. nft can look up only a packet's own address, so it is set and reset."""
    ip = IP[nets.version(address)]
    restore = f"{ip} daddr set ct original {ip} daddr"
    return f"{ip} daddr set {address} fib daddr type local {restore} return", f"{restore} accept"


def _on_new_bridge(bridge: PodBridge, interface: str) -> str:
    has_name = f'{interface}name "{bridge.name}"'
    if bridge.number is None:
        return has_name
    return f"{has_name} {interface} | {_UNUSED_BIT} != {bridge.number | _UNUSED_BIT}"
