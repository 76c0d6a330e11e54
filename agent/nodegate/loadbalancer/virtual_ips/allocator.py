"""Gives out virtual IPs. Status is the only record, so the result follows from the Services alone."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodegate.model import nets
from nodegate.model.objects import Service
from nodegate.model.settings import Pool, Settings


class Grant(NamedTuple):
    addresses: tuple[str, ...] = ()
    reason: str = ""  # Set for a refusal.
    message: str = ""


class _Refused(Exception):
    """Takes a reason and a message."""


def _may_share(one: Service, other: Service) -> bool:
    # Under Local the holder must have endpoints of both; the announcer sees to that.
    ports = {each.port for each in one.ports}
    return (
        bool(one.sharing_key) and one.sharing_key == other.sharing_key and ports.isdisjoint(p.port for p in other.ports)
    )


def _usable(pool: Pool, version: int) -> Iterator[str]:
    for each in pool.ranges:
        if each.version == version:
            for value in range(each.first, each.last + 1):
                # Some equipment takes an address that ends in .0 or .255 for a network's own.
                if each.first == each.last or version == 6 or value & 255 not in (0, 255):
                    yield nets.text(value, version)


class _Run:
    def __init__(self, settings: Settings, occupied: set[str], foreign: set[str]) -> None:
        self.settings = settings
        self.foreign = foreign
        self.occupied = occupied | foreign
        self.holders: dict[str, list[Service]] = {}
        self._free: dict[tuple[str, int], Iterator[str]] = {}
        self._shared: dict[str, list[str]] = {}

    def wishes(self, service: Service) -> tuple[Pool | None, dict[int, str]]:
        name = service.address_pool or ("" if service.asked_addresses else self.settings.default_pool)
        pool = next((each for each in self.settings.pools if each.name == name), None)
        if name and not pool:
            raise _Refused("UnknownPool", f"no address pool is named {name}")
        asked: dict[int, str] = {}
        for text in service.asked_addresses:
            try:
                address = nets.canonical(text)
            except ValueError as error:
                raise _Refused("InvalidAddress", str(error)) from None
            found, version = self.settings.pool_of(address), nets.version(address)
            if not found or (service.address_pool and found != pool):
                raise _Refused("AddressNotInPool", f"{address} is not in {f'the pool {name}' if name else 'any pool'}")
            if version in asked or version not in service.families:
                raise _Refused("InvalidAddress", f"{address} does not fit the Service's ipFamilies")
            asked[version], pool = address, pool or found
        return pool, asked

    def rival(self, service: Service, address: str) -> Service | None:
        others = (each for each in self.holders.get(address, ()) if each is not service)
        return next((each for each in others if not _may_share(service, each)), None)

    def take(self, service: Service, address: str) -> None:
        self.holders.setdefault(address, []).append(service)
        self.occupied.add(address)
        self._shared.setdefault(service.sharing_key, []).append(address)

    def keep(self, service: Service) -> dict[int, str]:
        pool, asked = self.wishes(service)
        kept: dict[int, str] = {}
        for address in service.ingress:
            version = nets.version(address)
            fits = address == asked[version] if version in asked else self.settings.pool_of(address) == pool
            free = address not in self.foreign and not self.rival(service, address)
            if fits and free and version in service.families and version not in kept:
                kept[version] = address
                self.take(service, address)
        return kept

    def find(self, service: Service, version: int) -> str:
        pool, asked = self.wishes(service)
        if address := asked.get(version):
            if rival := self.rival(service, address):
                raise _Refused("AddressInUse", f"{address} is held by Service {rival.key}")
            if address in self.foreign or (address in self.occupied and address not in self.holders):
                raise _Refused("AddressInUse", f"{address} is a node's, or still in another Service's status")
            return address
        assert pool
        for address in self._shared.get(service.sharing_key, ()) if service.sharing_key else ():
            if (
                nets.version(address) == version
                and self.settings.pool_of(address) == pool
                and not self.rival(service, address)
            ):
                return address
        for address in self._free.setdefault((pool.name, version), _usable(pool, version)):
            if address not in self.occupied:
                return address
        raise _Refused("PoolExhausted", f"the pool {pool.name} has no free IPv{version} address")

    def complete(self, service: Service, kept: dict[int, str]) -> Grant:
        try:
            found = {each: self.find(service, each) for each in service.families if each not in kept}
        except _Refused as refusal:
            self._free.clear()  # The other family's cursor may have passed a free address.
            return Grant(tuple(kept[each] for each in service.families if each in kept), *refusal.args)
        for address in found.values():
            self.take(service, address)
        return Grant(tuple((kept | found)[each] for each in service.families))


def allocate(settings: Settings, asking: Iterable[Service], shown: set[str], foreign: set[str]) -> dict[str, Grant]:
    """`shown` has every address in any Service's status; `foreign` those that are not ours to give or keep."""
    run, grants = _Run(settings, shown, foreign), {}
    kept: list[tuple[Service, dict[int, str]]] = []
    for service in sorted(asking, key=lambda each: each.age_order):
        try:
            kept.append((service, run.keep(service)))
        except _Refused as refusal:
            grants[service.key] = Grant((), *refusal.args)
    # Those that name an address go first, so that a free choice does not take it.
    for service, addresses in sorted(kept, key=lambda each: not each[0].asked_addresses):
        grants[service.key] = run.complete(service, addresses)
    return grants
