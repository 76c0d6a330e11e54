"""The filter hooks. A flow with the current stamp passes at once; any other is judged, and stamped if allowed."""

from collections.abc import Iterator

from nodegate.model.kernel_names import (
    AUDITED,
    BALANCED,
    CAUSES,
    FAST,
    POD_RANGES,
    PODS,
    SELF,
    bits,
    has_ct_bit,
)
from nodegate.model.settings import Settings
from nodegate.policy import denial
from nodegate_dataplane import epoch
from nodegate_dataplane.ruleset import Chain, Part

# Input runs after IPVS, which takes its packets at 99 and sends them on through output.
_PRIORITIES = {"forward": -20, "input": 120, "output": -20}
_DISCOVERY = "icmpv6 type { nd-router-solicit, nd-router-advert, nd-neighbor-solicit, nd-neighbor-advert }"


def stamped(settings: Settings, current: int) -> Iterator[Chain]:
    passed = f"ct mark & {bits(epoch.MASK)} == {bits(current)}"
    for hook, priority in _PRIORITIES.items():
        rules = [f"{passed} accept", f"goto judge_{hook}"]
        if settings.fast_path and hook == "forward":
            rules.insert(0, f"{passed} ct state established meta mark set meta mark | {bits(FAST)} accept")
        yield Chain(hook, tuple(rules), f"type filter hook {hook} priority {priority}; policy accept;")
    yield Chain("allow", (f"ct mark set ct mark & {bits(~epoch.MASK | current)} | {bits(current)}", "accept"))


def parts(settings: Settings) -> Iterator[Part]:
    yield from (*PODS.values(), *POD_RANGES.values(), *SELF.values())
    yield from denial.parts((*CAUSES, *AUDITED), reject=settings.reject)
    screen = [
        "ct state related accept",
        f"{_DISCOVERY} ip6 hoplimit 255 accept",
        # A denied flow must not keep a stamp that comes round again.
        f"ct mark set ct mark & {bits(~epoch.MASK)}",
        *(["jump gate", "jump hold"] if settings.policy else []),
        *([f"{has_ct_bit(BALANCED)} jump source_ranges"] if settings.load_balancer else []),
    ]
    yield Chain("screen", tuple(screen))
    loopback = {"forward": (), "input": ('iif "lo" accept',), "output": ('oif "lo" accept',)}
    # What the node itself opens is always allowed.
    policy = {
        "forward": ("jump wrong_link", "jump policies"),
        "input": ("jump wrong_link", "ct direction reply goto allow", "jump policies"),
        "output": (
            "ct direction original fib saddr type local goto allow",
            "ct state invalid,untracked fib saddr type local accept",
            "jump policies",
        ),
    }
    for hook in _PRIORITIES:
        rules = (*loopback[hook], "jump screen", *(policy[hook] if settings.policy else ()), "goto allow")
        yield Chain(f"judge_{hook}", rules)
