"""Does the EndpointSlice controller's job for Services that come from files."""

from collections.abc import Iterator

from nodegate.model import kinds
from nodegate.model.directory import AddressDirectory, Owner, OwnerChange
from nodegate.model.index import Index
from nodegate.model.objects import Endpoint, Labels, Port, Service, Slice


class SliceMaker:
    def __init__(self, directory: AddressDirectory, sink: kinds.Sink) -> None:
        self._directory, self._sink = directory, sink
        self._selectors: dict[str, Labels] = {}
        self._by_label: Index[tuple[str, str, str], None] = Index()  # Each Service, under one label that it needs.
        self._made: dict[str, set[str]] = {}
        self._pods: Index[tuple[str, str, str], None] = Index()  # Addresses, by namespace and label.
        self._stale: set[str] = set()

    def service_changed(self, key: str, selector: Labels | None) -> None:
        namespace = key.partition("/")[0]
        if old := self._selectors.pop(key, None):
            self._by_label.discard((namespace, *min(old.items())), key)
        if selector:
            self._selectors[key] = selector
            self._by_label.add((namespace, *min(selector.items())), key, None)
        self._stale.add(key)

    def owner_changed(self, change: OwnerChange) -> None:
        address = change.address
        for label in _labels(change.old):
            self._pods.discard(label, address)
            self._stale.update(self._by_label[label])
        for label in _labels(change.new):
            self._pods.add(label, address, None)
            self._stale.update(self._by_label[label])

    def settle(self) -> None:
        while self._stale:
            key = self._stale.pop()
            service = self._directory.cluster.services.get(key)
            slices = {each.key: each for each in self._slices(service)} if service and key in self._selectors else {}
            for each in self._made.pop(key, set()) | slices.keys():
                self._sink(kinds.SLICE, each, slices.get(each))
            if slices:
                self._made[key] = set(slices)

    def _slices(self, service: Service) -> Iterator[Slice]:
        matching = sorted(
            (self._pods[service.namespace, *each] for each in self._selectors[service.key].items()), key=len
        )
        groups: dict[tuple[tuple[str, Port], ...], list[Endpoint]] = {}
        for address in sorted(each for each in matching[0] if all(each in others for others in matching)):
            pod = self._directory.owners[address].pod
            ports = tuple(
                (name, Port(port.protocol, number))
                for port, name, target in service.ports
                if (number := target if isinstance(target, int) else pod.port_named(target, port.protocol))
            )
            endpoint = Endpoint(address, pod.node, pod.ready and not pod.terminating, pod.ready and pod.terminating)
            groups.setdefault(ports, []).append(endpoint)
        for number, (ports, endpoints) in enumerate(groups.items()):
            yield Slice(key=f"{service.key}/{number}", service=service.key, ports=ports, endpoints=tuple(endpoints))


def _labels(owner: Owner | None) -> list[tuple[str, str, str]]:
    return [(owner.pod.namespace, *each) for each in owner.pod.labels.items()] if owner else []
