"""The networks that this node's interfaces are on, kept current from the kernel."""

from nodegate.model import nets
from nodegate_dataplane.netlink import routes
from nodegate_dataplane.netlink.links import Host

from .interface_choice import Network

_METRIC_OF_AN_ADDRESS = 2**32  # After any route, so that the routes' metrics decide between two interfaces.


class Networks:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._watch = routes.OnLinkWatch()
        self._routes = routes.on_link()

    def update(self) -> bool:
        """Return whether a route has changed."""
        if not self._watch.has_changed():
            return False
        self._routes = routes.on_link()
        return True

    def close(self) -> None:
        self._watch.socket.close()

    def all(self) -> list[Network]:
        # An address counts by itself too, since an interface that is down has no routes.
        by_address = [
            routes.OnLink(f"{own.address}/{own.prefix}", own.link, _METRIC_OF_AN_ADDRESS)
            for own in self._host.addresses.values()
            if own.prefix < nets.BITS[nets.version(own.address)]
        ]
        return [
            Network(nets.Range.parse(cidr), self._host.links[interface], metric)
            for cidr, interface, metric in (*self._routes, *by_address)
            if interface in self._host.links and not self._host.links[interface].master
        ]
