"""Does the EndpointSlice controller's job for Services that come from files."""

from nodegate.model import kinds
from nodegate.model.directory import AddressDirectory, Owner, OwnerChange
from nodegate.model.index import Index
from nodegate.model.objects import Endpoint, Labels, Pod, Port, Service, Slice

type _Label = tuple[str, str, str]  # A namespace, and a label's name and value.
type _SlicePorts = tuple[tuple[str, Port], ...]  # Each with the name of its Service port.


class SliceMaker:
    def __init__(self, directory: AddressDirectory, sink: kinds.Sink) -> None:
        self._directory, self._sink = directory, sink
        self._selectors: dict[str, Labels] = {}  # By Service key.
        # A selected pod has every label of the selector, so one of them is enough to find the Service by.
        self._services_by_label: Index[_Label, None] = Index()
        self._addresses_by_label: Index[_Label, None] = Index()
        self._slice_keys: dict[str, set[str]] = {}  # By Service key.
        self._stale_services: set[str] = set()

    def service_changed(self, key: str, selector: Labels | None) -> None:
        namespace = key.partition("/")[0]
        if old_selector := self._selectors.pop(key, None):
            self._services_by_label.discard(min(_labels_in(namespace, old_selector)), key)
        if selector:
            self._selectors[key] = selector
            self._services_by_label.add(min(_labels_in(namespace, selector)), key, None)
        self._stale_services.add(key)

    def owner_changed(self, change: OwnerChange) -> None:
        for label in _labels_of(change.old):
            self._addresses_by_label.discard(label, change.address)
            self._stale_services.update(self._services_by_label[label])
        for label in _labels_of(change.new):
            self._addresses_by_label.add(label, change.address, None)
            self._stale_services.update(self._services_by_label[label])

    def settle(self) -> None:
        while self._stale_services:
            key = self._stale_services.pop()
            service = self._directory.cluster.services.get(key)
            slices = self._make_slices(service) if service and key in self._selectors else {}
            old_keys = self._slice_keys.pop(key, set())
            for slice_key in old_keys | slices.keys():
                self._sink(kinds.SLICE, slice_key, slices.get(slice_key))
            if slices:
                self._slice_keys[key] = set(slices)

    def _make_slices(self, service: Service) -> dict[str, Slice]:
        """One slice for each set of ports: a named target port can have another number in each pod."""
        endpoints_by_ports: dict[_SlicePorts, list[Endpoint]] = {}
        for address in self._selected_addresses(service):
            pod = self._directory.owners[address].pod
            endpoint = Endpoint(
                address, pod.node, ready=pod.ready and not pod.terminating, draining=pod.ready and pod.terminating
            )
            endpoints_by_ports.setdefault(_target_ports(service, pod), []).append(endpoint)
        slices = {}
        for number, (ports, endpoints) in enumerate(endpoints_by_ports.items()):
            key = f"{service.key}/{number}"
            slices[key] = Slice(key=key, service=service.key, ports=ports, endpoints=tuple(endpoints))
        return slices

    def _selected_addresses(self, service: Service) -> list[str]:
        labels = _labels_in(service.namespace, self._selectors[service.key])
        smallest, *others = sorted((self._addresses_by_label[label] for label in labels), key=len)
        selected = list(smallest)
        for addresses in others:
            selected = [address for address in selected if address in addresses]
        return sorted(selected)


def _target_ports(service: Service, pod: Pod) -> _SlicePorts:
    ports = []
    for port, name, target in service.ports:
        number = target if isinstance(target, int) else pod.port_named(target, port.protocol)
        if number:
            ports.append((name, Port(port.protocol, number)))
    return tuple(ports)


def _labels_in(namespace: str, labels: Labels) -> list[_Label]:
    return [(namespace, name, value) for name, value in labels.items()]


def _labels_of(owner: Owner | None) -> list[_Label]:
    return _labels_in(owner.pod.namespace, owner.pod.labels) if owner else []
