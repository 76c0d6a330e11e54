"""Packets that another program keeps from conntrack (`notrack`).

Such a packet is a reply if an allowed request with the mirrored addresses and ports came before it.
Otherwise it is a request.
"""

from collections.abc import Iterator

from nodegate.model import nets
from nodegate.model.nets import VERSIONS
from nodegate.model.policy import Direction
from nodegate.rules.sets import ADDRESS, IP
from nodegate_dataplane.nft.ruleset import Chain, Part, Set

from .dispatch import ISOLATED

REQUESTS_SEEN = {
    version: Set(
        f"untracked_requests{version}",
        (ADDRESS[version], ADDRESS[version], "inet_service", "inet_service"),
        options=("size 65535", "flags dynamic,timeout", "timeout 10m"),
        is_state=True,
    )
    for version in VERSIONS
}


def _key(version: int) -> str:
    return f"{IP[version]} saddr . {IP[version]} daddr . th sport . th dport"


def _mirrored_key(version: int) -> str:
    return f"{IP[version]} daddr . {IP[version]} saddr . th dport . th sport"


def addresses_in(key: bytes, version: int) -> tuple[str, str]:
    """The client and the server in a key of `REQUESTS_SEEN`, as the kernel holds it."""
    size = nets.BITS[version] // 8
    client, server = int.from_bytes(key[:size]), int.from_bytes(key[size : 2 * size])
    return nets.text(client, version), nets.text(server, version)


def match_replies(verdict: str) -> Iterator[str]:
    """Rules that give a reply this verdict."""
    for version, seen in REQUESTS_SEEN.items():
        key = _mirrored_key(version)
        yield f"{key} @{seen.name} update @{seen.name} {{ {key} }} {verdict}"


def forget_request() -> list[str]:
    """Rules for a request that is denied after all."""
    return [f"ct state untracked delete @{seen.name} {{ {_key(version)} }}" for version, seen in REQUESTS_SEEN.items()]


def parts() -> Iterator[Part]:
    yield from REQUESTS_SEEN.values()
    recording = []
    for version, seen in REQUESTS_SEEN.items():
        record = f"update @{seen.name} {{ {_key(version)} }}"
        # Only the replies to these requests could be denied if they were taken for requests.
        recording.append(f"{IP[version]} saddr @{ISOLATED[Direction.INGRESS][version].name} {record}")
        recording.append(f"{IP[version]} daddr @{ISOLATED[Direction.EGRESS][version].name} {record}")
    yield Chain("record_untracked", tuple(recording))
    yield Chain("untracked_ingress", tuple(match_replies("goto ingress_replies")))
