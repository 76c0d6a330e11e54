"""What has become of each node in an uninstall, judged by the cleaners' pods. No I/O."""

import enum
from collections.abc import Collection, Iterable
from typing import NamedTuple

from .objects import ContainerStatus, Node, Pod

# The kubelet's reasons for a container that waits for an image that it has failed to get.
_IMAGE_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")


class State(enum.Enum):
    CLEAN = enum.auto()
    PENDING = enum.auto()  # It may yet be cleaned.
    UNLIKELY = enum.auto()  # Only a passing fault of a registry would make waiting worthwhile.
    HOPELESS = enum.auto()


class Outcome(NamedTuple):
    state: State
    why_not_clean: str = ""


def judge(
    nodes: Iterable[Node], cleaners: Iterable[Pod], with_a_lease: Collection[str], with_an_agent: Collection[str]
) -> dict[str, Outcome]:
    """Return the outcome of each node that has a cleaner, or that had an agent, by the node's name."""
    cleaner_on = {cleaner.spec.node_name: cleaner for cleaner in cleaners}
    outcomes = {}
    for node in nodes:
        name = node.metadata.name
        if name in cleaner_on:
            outcomes[name] = _outcome(node, cleaner_on[name].status.container_statuses, name in with_an_agent)
        elif name in with_a_lease or name in with_an_agent:
            reason = "it had an agent, but got no cleaner; see the values nodeSelector and affinity"
            outcomes[name] = Outcome(State.HOPELESS, reason)
    return outcomes


def _outcome(node: Node, containers: Collection[ContainerStatus], has_agent: bool) -> Outcome:
    if any(container.ready for container in containers):
        return Outcome(State.CLEAN)
    if node.is_silent:
        return Outcome(State.HOPELESS, "the node does not answer")
    if not containers:
        return Outcome(State.PENDING, "its kubelet did not start the cleaner")
    if all(_lacks_its_image(container) for container in containers):
        return Outcome(State.UNLIKELY, "it cannot get the image")
    for container in containers:
        if error := _last_error(container):
            return Outcome(State.PENDING, f"the cleaner failed: {error}")
    if has_agent:
        return Outcome(State.PENDING, "the agent's pod has not ended")
    return Outcome(State.PENDING, "the cleaner did not finish in time")


def _lacks_its_image(container: ContainerStatus) -> bool:
    waiting = container.state.waiting
    return waiting is not None and waiting.reason in _IMAGE_FAILURES


def _last_error(container: ContainerStatus) -> str:
    """The last line of a failed container's log, or else what keeps the kubelet from making the container."""
    cause = container.state.terminated or container.last_state.terminated or container.state.waiting
    if cause is None or _lacks_its_image(container):
        return ""
    return cause.message.strip().rpartition("\n")[2]
