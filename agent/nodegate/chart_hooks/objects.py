"""The few fields that the hooks read of Kubernetes objects. The agent's own model leaves most of them out."""

import msgspec

# The label selectors of the chart's pods and DaemonSets.
AGENTS = "app.kubernetes.io/name=nodegate"
HOOKS = "app.kubernetes.io/name=nodegate-hook"
CLEANERS = f"{HOOKS},app.kubernetes.io/component=cleaner"
REPORTS = f"{HOOKS},app.kubernetes.io/component=report"


class _Fields(msgspec.Struct, rename="camel", frozen=True):
    pass


class Owner(_Fields, frozen=True):
    uid: str


class Metadata(_Fields, frozen=True):
    name: str
    uid: str = ""
    generation: int = 0
    deletion_timestamp: str | None = None
    owner_references: tuple[Owner, ...] = ()


class Condition(_Fields, frozen=True):
    type: str
    status: str


class NodeStatus(_Fields, frozen=True):
    conditions: tuple[Condition, ...] = ()


class Node(_Fields, frozen=True):
    metadata: Metadata
    status: NodeStatus = NodeStatus()

    @property
    def is_silent(self) -> bool:
        """A node that is merely not ready, such as for want of a pod network, can still run a cleaner."""
        return Condition(type="Ready", status="Unknown") in self.status.conditions


class Cause(_Fields, frozen=True):
    reason: str = ""
    message: str = ""


class ContainerState(_Fields, frozen=True):
    waiting: Cause | None = None
    terminated: Cause | None = None


class ContainerStatus(_Fields, frozen=True):
    ready: bool = False
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


class PodStatus(_Fields, frozen=True):
    container_statuses: tuple[ContainerStatus, ...] = ()


class Container(_Fields, frozen=True):
    name: str
    image: str


class PodSpec(_Fields, frozen=True):
    node_name: str = ""
    containers: tuple[Container, ...] = ()


class Pod(_Fields, frozen=True):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus = PodStatus()


class DaemonSetStatus(_Fields, frozen=True):
    observed_generation: int = 0
    desired_number_scheduled: int = 0


class DaemonSet(_Fields, frozen=True):
    metadata: Metadata
    status: DaemonSetStatus = DaemonSetStatus()


class LeaseSpec(_Fields, frozen=True):
    holder_identity: str = ""


class Lease(_Fields, frozen=True):
    metadata: Metadata
    spec: LeaseSpec = LeaseSpec()


class _List(_Fields, frozen=True):
    items: list[msgspec.Raw]


def decode_list[T](body: bytes, item_type: type[T]) -> list[T]:
    return [msgspec.json.decode(item, type=item_type) for item in msgspec.json.decode(body, type=_List).items]
