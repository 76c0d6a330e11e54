"""Packets that another program keeps from conntrack (`notrack`).

Such a packet is a reply if an allowed request with the mirrored addresses and ports came before it.
Otherwise it is a request.
"""

from collections.abc import Iterator, Mapping

from nodegate.model import nets
from nodegate.model.nets import VERSIONS
from nodegate.rules.sets import ADDRESS, IP
from nodegate_dataplane.nft.ruleset import Chain, Part, Set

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
    size = 4 if version == 4 else 16
    return nets.text(int.from_bytes(key[:size]), version), nets.text(int.from_bytes(key[size : 2 * size]), version)


def replies(verdict: str) -> Iterator[str]:
    """Rules that give a reply this verdict."""
    for version, seen in REQUESTS_SEEN.items():
        key = _mirrored_key(version)
        yield f"{key} @{seen.name} update @{seen.name} {{ {key} }} {verdict}"


def forgetting() -> list[str]:
    """Rules for a request that is denied after all."""
    return [f"ct state untracked delete @{seen.name} {{ {_key(version)} }}" for version, seen in REQUESTS_SEEN.items()]


def parts(isolated: Mapping[str, Mapping[int, Set]]) -> Iterator[Part]:
    yield from REQUESTS_SEEN.values()
    # Only these requests are recorded, because only their replies could be denied if they were taken for requests.
    recording = (
        f"{IP[version]} {end} @{isolated[direction][version].name} update @{seen.name} {{ {_key(version)} }}"
        for version, seen in REQUESTS_SEEN.items()
        for end, direction in (("saddr", "ingress"), ("daddr", "egress"))
    )
    yield Chain("record_untracked", tuple(recording))
