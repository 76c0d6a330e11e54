"""Gives out virtual IPs. It does no I/O. Status is the only record, so the result follows from the Services alone.

First every Service keeps what its status shows, the oldest first. Then each gets the addresses that it still lacks.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodegate.loadbalancer.reasons import Reason
from nodegate.model import nets
from nodegate.model.objects import Service
from nodegate.model.settings import Pool, Settings

type _ByVersion = dict[int, str]  # At most one address in each IP family.

# Some equipment takes an IPv4 address that ends in .0 or .255 for a network's own.
_AVOIDED_LAST_BYTES = (0, 255)


class Refusal(NamedTuple):
    reason: Reason
    message: str


class Grant(NamedTuple):
    addresses: tuple[str, ...] = ()
    refusal: Refusal | None = None  # Why it lacks an address. It may still keep one in the other family.


class _Refused(Exception):
    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.refusal = Refusal(reason, message)


class _Request(NamedTuple):
    """What a Service asks for."""

    service: Service
    pool: Pool | None
    named_addresses: _ByVersion


def allocate(
    settings: Settings, asking: Iterable[Service], in_statuses: set[str], node_addresses: set[str]
) -> dict[str, Grant]:
    """Return a grant for each asking Service's key. `in_statuses` has every address in any Service's status."""
    allocation = _Allocation(settings, in_statuses, node_addresses)
    grants: dict[str, Grant] = {}
    requests: list[_Request] = []
    for service in sorted(asking, key=lambda service: service.age_order):
        try:
            requests.append(_read_request(settings, service))
        except _Refused as error:
            grants[service.key] = Grant(refusal=error.refusal)
    kept = {request.service.key: allocation.keep(request) for request in requests}
    # Those that name an address go first, so that a free choice does not take it.
    for request in sorted(requests, key=lambda request: not request.named_addresses):
        grants[request.service.key] = allocation.complete(request, kept[request.service.key])
    return grants


def _read_request(settings: Settings, service: Service) -> _Request:
    pool_name = service.address_pool
    if not pool_name and not service.asked_addresses:
        pool_name = settings.default_pool
    pool = next((pool for pool in settings.pools if pool.name == pool_name), None)
    if pool_name and not pool:
        raise _Refused(Reason.UNKNOWN_POOL, f"no address pool is named {pool_name}")
    named_addresses: _ByVersion = {}
    for text in service.asked_addresses:
        try:
            address = nets.canonical(text)
        except ValueError as error:
            raise _Refused(Reason.INVALID_ADDRESS, str(error)) from None
        its_pool, version = settings.pool_of(address), nets.version(address)
        if not its_pool or (service.address_pool and its_pool != pool):
            where = f"the pool {pool_name}" if pool_name else "any pool"
            raise _Refused(Reason.ADDRESS_NOT_IN_POOL, f"{address} is not in {where}")
        if version in named_addresses or version not in service.families:
            raise _Refused(Reason.INVALID_ADDRESS, f"{address} does not fit the Service's ipFamilies")
        named_addresses[version] = address
        pool = pool or its_pool
    return _Request(service, pool, named_addresses)


class _Allocation:
    """The state of one call of `allocate`."""

    def __init__(self, settings: Settings, in_statuses: set[str], node_addresses: set[str]) -> None:
        self._settings = settings
        self._node_addresses = node_addresses
        self._occupied = in_statuses | node_addresses
        self._owners: dict[str, list[Service]] = {}  # By address. There are several where they share it.
        self._addresses_by_sharing_key: dict[str, list[str]] = {}
        self._cursors: dict[tuple[str, int], Iterator[str]] = {}  # By the pool's name and the IP version.

    def keep(self, request: _Request) -> _ByVersion:
        """Give a Service those addresses in its status that it still asks for and may have."""
        service = request.service
        kept: _ByVersion = {}
        for address in service.ingress:
            version = nets.version(address)
            if version in kept or version not in service.families:
                continue
            if version in request.named_addresses:
                is_wanted = address == request.named_addresses[version]
            else:
                is_wanted = self._settings.pool_of(address) == request.pool
            if is_wanted and address not in self._node_addresses and not self._conflicting_owner(service, address):
                kept[version] = address
                self._take(service, address)
        return kept

    def complete(self, request: _Request, kept: _ByVersion) -> Grant:
        """Give a Service an address in each family in which it has kept none, or else in none of them."""
        families = request.service.families
        try:
            found = {version: self._find(request, version) for version in families if version not in kept}
        except _Refused as error:
            self._cursors.clear()  # The other family's cursor may have passed a free address.
            return Grant(tuple(kept[version] for version in families if version in kept), error.refusal)
        for address in found.values():
            self._take(request.service, address)
        addresses = kept | found
        return Grant(tuple(addresses[version] for version in families))

    def _find(self, request: _Request, version: int) -> str:
        if address := request.named_addresses.get(version):
            self._check_available(request.service, address)
            return address
        assert request.pool
        return self._find_shared(request.service, request.pool, version) or self._find_free(request.pool, version)

    def _check_available(self, service: Service, address: str) -> None:
        if owner := self._conflicting_owner(service, address):
            raise _Refused(Reason.ADDRESS_IN_USE, f"{address} is held by Service {owner.key}")
        if address in self._node_addresses or (address in self._occupied and address not in self._owners):
            raise _Refused(Reason.ADDRESS_IN_USE, f"{address} is a node's, or still in another Service's status")

    def _find_shared(self, service: Service, pool: Pool, version: int) -> str | None:
        for address in self._addresses_by_sharing_key.get(service.sharing_key, ()):
            fits = nets.version(address) == version and self._settings.pool_of(address) == pool
            if fits and not self._conflicting_owner(service, address):
                return address
        return None

    def _find_free(self, pool: Pool, version: int) -> str:
        for address in self._cursors.setdefault((pool.name, version), _usable_addresses(pool, version)):
            if address not in self._occupied:
                return address
        raise _Refused(Reason.POOL_EXHAUSTED, f"the pool {pool.name} has no free IPv{version} address")

    def _conflicting_owner(self, service: Service, address: str) -> Service | None:
        for owner in self._owners.get(address, ()):
            if owner is not service and not _may_share(service, owner):
                return owner
        return None

    def _take(self, service: Service, address: str) -> None:
        self._owners.setdefault(address, []).append(service)
        self._occupied.add(address)
        if service.sharing_key:
            self._addresses_by_sharing_key.setdefault(service.sharing_key, []).append(address)


def _may_share(one: Service, other: Service) -> bool:
    """Under externalTrafficPolicy Local, the answering node needs endpoints of both. `failover` sees to that."""
    if not one.sharing_key or one.sharing_key != other.sharing_key:
        return False
    ports = {service_port.port for service_port in one.ports}
    return ports.isdisjoint(service_port.port for service_port in other.ports)


def _usable_addresses(pool: Pool, version: int) -> Iterator[str]:
    for span in pool.ranges:
        if span.version == version:
            is_single_address = span.first == span.last
            for number in range(span.first, span.last + 1):
                if is_single_address or version == 6 or number & 0xFF not in _AVOIDED_LAST_BYTES:
                    yield nets.text(number, version)
