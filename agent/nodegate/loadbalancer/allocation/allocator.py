"""Gives out virtual IPs. It does no I/O. Status is the only record, so the result follows from the Services alone.

First every Service keeps what its status shows, the oldest first, and then what it has been offered. Last, each gets
the addresses that it still lacks.
A Service leaves an address only for another that its owner asks for, once that is secured.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from nodegate.loadbalancer.pools import usage
from nodegate.loadbalancer.pools.catalog import Catalog
from nodegate.loadbalancer.reasons import Reason
from nodegate.model import names, nets
from nodegate.model.assignment import Assignment
from nodegate.model.objects import Service
from nodegate.model.pools import BuggyIPs, Pool

type _ByVersion = dict[int, Assignment]  # At most one address in each IP family.


class Refusal(NamedTuple):
    reason: Reason
    message: str


class Grant(NamedTuple):
    assignments: tuple[Assignment, ...] = ()
    refusal: Refusal | None = None  # Why it lacks what it asks for. It may still keep what it has.
    leaving: tuple[Assignment, ...] = ()  # It goes on using these until `assignments` are published.

    @property
    def all_assignments(self) -> tuple[Assignment, ...]:
        return self.assignments + self.leaving

    @property
    def addresses(self) -> tuple[str, ...]:
        return tuple(assignment.address for assignment in self.assignments)


class Occupied(NamedTuple):
    """The addresses that are not free for the taking."""

    in_statuses: Collection[str] = ()  # Of any Service.
    of_cluster: Collection[str] = ()  # The nodes' addresses, and ClusterIPs.
    # A Service gets one of these only by naming it.
    of_others: Collection[str] = ()
    # A node still announces these for an earlier Service, so they are given out last.
    lingering: Collection[str] = ()


class _Refused(Exception):
    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.refusal = Refusal(reason, message)


class _Request(NamedTuple):
    """What a Service asks for. One with a `refusal` keeps all that it has, and gets nothing more."""

    service: Service
    shown: list[Assignment]  # Those addresses in its status that it may have.
    named_addresses: dict[int, str]
    refusal: Refusal | None = None

    @property
    def has_new_sharing_key(self) -> bool:
        return any(assignment.sharing_key != self.service.sharing_key for assignment in self.shown)

    @property
    def is_leaving(self) -> bool:
        return not all(map(self.wants, self.shown))

    def wants(self, assignment: Assignment) -> bool:
        if self.refusal:
            return True
        if named := self.named_addresses.get(nets.version(assignment.address)):
            return assignment.address == named
        return self.service.address_pool in ("", assignment.pool)


def allocate(catalog: Catalog, asking: Iterable[Service], occupied: Occupied) -> dict[str, Grant]:
    """Return a grant for each asking Service's key."""
    allocation = _Allocation(catalog, occupied)
    requests = [_read_request(catalog, service) for service in sorted(asking, key=lambda service: service.age_order)]
    # Where two may no longer share an address, the one whose owner has changed its key leaves.
    for request in sorted(requests, key=lambda request: request.has_new_sharing_key):
        allocation.keep(request, request.shown)
    # An address is left at once if a Service that is leaving its own names it, or two could never swap theirs.
    named = {address for request in requests if request.is_leaving for address in request.named_addresses.values()}
    for request in requests:
        allocation.keep_for_now(
            request, [assignment for assignment in request.shown if assignment.address not in named]
        )
    for request in requests:
        allocation.keep(request, allocation.open_offers(request))
    # Those that name an address go first, so that a free choice does not take it.
    requests.sort(key=lambda request: not request.named_addresses)
    return {request.service.key: allocation.complete(request) for request in requests}


def _read_request(catalog: Catalog, service: Service) -> _Request:
    shown = [assignment for address in service.ingress if (assignment := catalog.assignment(service, address))]
    try:
        if service.address_pool not in ("", *(assignment.pool for assignment in shown)):
            _named_pool(catalog, service)
        named_addresses = _named_addresses(service)
        for address in set(named_addresses.values()) - {assignment.address for assignment in shown}:
            _pool_of_named_address(catalog, service, address)
    except _Refused as error:
        return _Request(service, shown, {}, error.refusal)
    return _Request(service, shown, named_addresses)


def _named_pool(catalog: Catalog, service: Service) -> Pool:
    pool = catalog.by_name.get(service.address_pool)
    if not pool:
        raise _Refused(Reason.UNKNOWN_POOL, f"no address pool is named {service.address_pool}")
    _require_admission(catalog, pool, service)
    return pool


def _require_admission(catalog: Catalog, pool: Pool, service: Service) -> None:
    if not catalog.admits(pool, service):
        raise _Refused(Reason.POOL_NOT_ALLOWED, f"the selectors of the pool {pool.key} do not admit this Service")


def _named_addresses(service: Service) -> dict[int, str]:
    named: dict[int, str] = {}
    for text in service.asked_addresses:
        try:
            address = nets.canonical(text)
        except ValueError as error:
            raise _Refused(Reason.INVALID_ADDRESS, str(error)) from None
        version = nets.version(address)
        if version in named or version not in service.families:
            raise _Refused(Reason.INVALID_ADDRESS, f"{address} does not fit the Service's ipFamilies")
        named[version] = address
    return named


def _pool_of_named_address(catalog: Catalog, service: Service, address: str) -> Pool:
    pool = catalog.containing(address)
    if not pool or service.address_pool not in ("", pool.key):
        where = f"the pool {service.address_pool}" if service.address_pool else "any pool"
        raise _Refused(Reason.ADDRESS_NOT_IN_POOL, f"{address} is not in {where}")
    if pool.buggy_ips is BuggyIPs.NEVER and usage.is_buggy(address):
        raise _Refused(Reason.ADDRESS_NOT_IN_POOL, f"the pool {pool.key} leaves {address} out, by avoidBuggyIPs")
    _require_admission(catalog, pool, service)
    return pool


class _Allocation:
    """The state of one call of `allocate`."""

    def __init__(self, catalog: Catalog, occupied: Occupied) -> None:
        self._catalog, self._occupied = catalog, occupied
        self._unavailable = {*occupied.in_statuses, *occupied.of_cluster, *occupied.of_others}
        self._kept: dict[str, _ByVersion] = {}  # These two are by the Service's key.
        self._leaving: dict[str, _ByVersion] = {}
        self._owners: dict[str, list[Service]] = {}  # By address. There are several where they share it.
        self._addresses_by_sharing_key: dict[str, list[str]] = {}
        # By the pool's name and the IP version: the address that would be given next, and those after it.
        self._next_free: dict[tuple[str, int], tuple[str | None, Iterator[str]]] = {}

    def keep(self, request: _Request, assignments: Iterable[Assignment]) -> None:
        """Let a Service keep those of these addresses that it still asks for, and that no other has kept."""
        service = request.service
        kept = self._kept.setdefault(service.key, {})
        for assignment in assignments:
            version = nets.version(assignment.address)
            is_needed = version in service.families and version not in kept and request.wants(assignment)
            if is_needed and not self._conflicting_owner(service, assignment.address):
                kept[version] = assignment
                self._take(service, assignment.address)

    def keep_for_now(self, request: _Request, assignments: Iterable[Assignment]) -> None:
        """Let a Service keep an address that it no longer asks for, in each family in which it has no other yet."""
        service = request.service
        leaving = self._leaving[service.key] = {}
        for assignment in assignments:
            version = nets.version(assignment.address)
            is_needed = version in service.families and version not in self._kept[service.key] | leaving
            if is_needed and not self._conflicting_owner(service, assignment.address):
                leaving[version] = assignment
                self._take(service, assignment.address)

    def open_offers(self, request: _Request) -> Iterator[Assignment]:
        service = request.service
        for offer in service.assignments or ():
            address = offer.address
            is_taken = address in self._occupied.of_others and address not in request.named_addresses.values()
            is_in_foreign_status = address in self._occupied.in_statuses and address not in self._owners
            if request.refusal or address in service.ingress or is_taken or is_in_foreign_status:
                continue
            if assignment := self._catalog.assignment(service, address):
                yield assignment

    def complete(self, request: _Request) -> Grant:
        """Give a Service the addresses that it lacks: all that it needs, or none."""
        service, refusal = request.service, request.refusal
        assignments, leaving = self._kept[service.key], self._leaving[service.key]
        if not refusal and len(assignments) < len(service.families):
            try:
                found = self._find_missing(request, assignments)
            except _Refused as error:
                refusal, assignments, leaving = error.refusal, assignments | leaving, {}
            else:
                assignments = assignments | found
                for assignment in found.values():
                    self._take(service, assignment.address)
        in_order = tuple(
            assignments[version]._replace(sharing_key=service.sharing_key)
            for version in service.families
            if version in assignments
        )
        return Grant(in_order, refusal, tuple(leaving.values()))

    def _find_missing(self, request: _Request, kept: _ByVersion) -> _ByVersion:
        service = request.service
        found: _ByVersion = {}
        for version, address in request.named_addresses.items():
            if version not in kept:
                self._require_available(service, address)
                pool = _pool_of_named_address(self._catalog, service, address)
                found[version] = Assignment(address, pool.key, pool.announcement)
        present = kept | found
        missing = [version for version in service.families if version not in present]
        if not missing:
            return found
        pools = self._pools_to_try(service, present)
        # A pool that has every family comes before one that has only the first, and that before one with the second.
        choices = [missing]
        if service.one_family_will_do:
            choices += [[]] if present else [[version] for version in missing]
        for versions in choices:
            if not versions:
                return found
            for pool in pools:
                addresses = {version: self._find_in(pool, service, version) for version in versions}
                if all(addresses.values()):
                    return found | {
                        version: Assignment(address, pool.key, pool.announcement)
                        for version, address in addresses.items()
                        if address
                    }
        raise self._exhaustion(service, pools, missing)

    def _pools_to_try(self, service: Service, present: _ByVersion) -> list[Pool]:
        """A Service's addresses all come from one pool, unless it names them."""
        if present:
            pool = self._catalog.by_name.get(next(iter(present.values())).pool)
            return [pool] if pool and self._catalog.admits(pool, service) else []
        if service.address_pool:
            return [_named_pool(self._catalog, service)]
        return list(self._catalog.auto_assigning(service))

    def _exhaustion(self, service: Service, pools: list[Pool], missing: list[int]) -> _Refused:
        if not pools:
            advice = f"name one, or set the annotation {names.USE_NODE_ADDRESSES}=true"
            return _Refused(Reason.UNKNOWN_POOL, f"no pool gives this Service an IPv{missing[0]} address: {advice}")
        shortages = []
        for pool in pools:
            version = next(version for version in missing if not self._find_in(pool, service, version))
            shortages.append(f"the pool {pool.key} has no free IPv{version} address")
        return _Refused(Reason.POOL_EXHAUSTED, "; ".join(shortages))

    def _require_available(self, service: Service, address: str) -> None:
        if owner := self._conflicting_owner(service, address):
            has_same_key = bool(service.sharing_key) and service.sharing_key == owner.sharing_key
            why = ", which has one of the same ports" if has_same_key else ""
            raise _Refused(Reason.ADDRESS_IN_USE, f"{address} is held by Service {owner.key}{why}")
        is_in_foreign_status = address in self._occupied.in_statuses and address not in self._owners
        if address in self._occupied.of_cluster or is_in_foreign_status:
            raise _Refused(
                Reason.ADDRESS_IN_USE, f"{address} is a node's, a ClusterIP, or still in another Service's status"
            )

    def _find_in(self, pool: Pool, service: Service, version: int) -> str | None:
        for address in self._addresses_by_sharing_key.get(service.sharing_key, ()):
            fits = nets.version(address) == version and nets.within(address, pool.ranges)
            if fits and not self._conflicting_owner(service, address):
                return address
        return self._first_free(pool, version)

    def _first_free(self, pool: Pool, version: int) -> str | None:
        if (pool.key, version) not in self._next_free:
            untried = self._in_order_of_choice(pool, version)
            self._next_free[pool.key, version] = next(untried, None), untried
        address, untried = self._next_free[pool.key, version]
        while address in self._unavailable:
            address = next(untried, None)
        self._next_free[pool.key, version] = address, untried
        return address

    def _in_order_of_choice(self, pool: Pool, version: int) -> Iterator[str]:
        lingering = []
        for address in usage.unasked_addresses(pool, version):
            if address in self._occupied.lingering:
                lingering.append(address)
            else:
                yield address
        yield from lingering

    def _conflicting_owner(self, service: Service, address: str) -> Service | None:
        for owner in self._owners.get(address, ()):
            if owner is not service and not _may_share(service, owner):
                return owner
        return None

    def _take(self, service: Service, address: str) -> None:
        self._owners.setdefault(address, []).append(service)
        self._unavailable.add(address)
        if service.sharing_key:
            self._addresses_by_sharing_key.setdefault(service.sharing_key, []).append(address)


def _may_share(one: Service, other: Service) -> bool:
    """Under externalTrafficPolicy Local, the answering node needs endpoints of both. `duties` sees to that."""
    if not one.sharing_key or one.sharing_key != other.sharing_key:
        return False
    ports = {service_port.port for service_port in one.ports}
    return ports.isdisjoint(service_port.port for service_port in other.ports)
