"""An *obstacle* is something other than a LoadBalancer Service that is using a port of this node. No I/O."""

from nodegate.model.index import Index
from nodegate.model.objects import Pod, Port, Service

from .port_claims import PortConflict, PortUser


class Obstacles:
    """Each method that takes a change returns the ports at which an obstacle may have come or gone."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._node_ports: Index[Port, Service] = Index()
        self._host_ports: Index[Port, Pod] = Index()
        self._listeners: set[Port] = set()

    def find(self, service: Service, port: Port) -> PortConflict | None:
        if service.claim_host_ports:
            return None
        if other_services := self._node_ports[port].keys() - {service.key}:
            return PortConflict(port, PortUser.NODE_PORT, min(other_services))
        if pods := self._host_ports[port]:
            return PortConflict(port, PortUser.HOST_PORT, min(pods))
        if port in self._listeners:
            return PortConflict(port, PortUser.HOST_PROGRAM)
        return None

    def service_changed(self, old: Service | None, new: Service | None) -> list[Port]:
        ports: list[Port] = []
        if old:
            for port in old.node_ports:
                self._node_ports.discard(port, old.key)
            ports += old.node_ports
        if new:
            for port in new.node_ports:
                self._node_ports.add(port, new.key, new)
            ports += new.node_ports
        return ports

    def pod_changed(self, old: Pod | None, new: Pod | None) -> list[Port]:
        ports: list[Port] = []
        if old and old.host_ports and old.node == self._node:
            for port in old.host_ports:
                self._host_ports.discard(port, old.key)
            ports += old.host_ports
        if new and new.host_ports and new.node == self._node and not new.finished:
            for port in new.host_ports:
                self._host_ports.add(port, new.key, new)
            ports += new.host_ports
        return ports

    def set_listeners(self, ports: set[Port]) -> set[Port]:
        """Take the ports on which the host's programs listen."""
        changed = ports ^ self._listeners
        self._listeners = ports
        return changed
