"""Every field of the specs that are converted, as of MetalLB 0.16. Any other field is reported."""

from typing import Annotated, Any

from msgspec import Meta, field

from nodegate.sources.decoding.wire import Metadata, Selector, Wire

Int64 = Annotated[int, Meta(ge=-(1 << 63), le=(1 << 63) - 1)]


class ServiceAllocation(Wire):
    priority: Int64 = 0
    namespaces: tuple[str, ...] = ()
    namespace_selectors: list[Selector] = field(default_factory=list)
    service_selectors: list[Selector] = field(default_factory=list)


class PoolSpec(Wire):
    addresses: list[str]
    auto_assign: bool = True
    avoid_buggy_ips: bool = field(name="avoidBuggyIPs", default=False)
    service_allocation: ServiceAllocation | None = None


class Pool(Wire):
    metadata: Metadata
    spec: PoolSpec


class AdvertisementSpec(Wire):
    ip_address_pools: tuple[str, ...] = ()
    ip_address_pool_selectors: list[Selector] = field(default_factory=list)
    node_selectors: list[Selector] = field(default_factory=list)
    service_selectors: list[Selector] = field(default_factory=list)


class L2Spec(AdvertisementSpec):
    interfaces: tuple[str, ...] = ()
    preferred_node_selectors: tuple[dict[str, Any], ...] = ()


class L2Advertisement(Wire):
    metadata: Metadata
    spec: L2Spec = field(default_factory=L2Spec)


class BgpSpec(AdvertisementSpec):
    aggregation_length: int = 32
    aggregation_length_v6: int = 128
    local_pref: int = 0
    as_path_prepend: int = 0
    communities: tuple[str, ...] = ()
    peers: tuple[str, ...] = ()


class BgpAdvertisement(Wire):
    metadata: Metadata
    spec: BgpSpec = field(default_factory=BgpSpec)
