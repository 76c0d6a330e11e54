"""AddressPools from their wire form, with the CRD's defaults."""

from nodegate.model import names, nets
from nodegate.model.assignment import Announcement, Mode
from nodegate.model.objects import Condition
from nodegate.model.pools import BuggyIPs, Pool, PoolStatus, parse_range

from . import selectors, wire


def pool(source: wire.Pool) -> Pool:
    """A bad range is left out. A selector that cannot be understood closes the whole pool."""
    spec = source.spec
    ranges, bad_ranges = [], []
    for text in spec.addresses:
        try:
            ranges.append(parse_range(text))
        except ValueError as error:
            bad_ranges.append(str(error))
    problem = ""
    try:
        for_nodes, for_namespaces, for_services = map(
            selectors.read_list, (spec.node_selectors, spec.namespace_selectors, spec.service_selectors)
        )
    except ValueError as error:
        for_nodes, for_namespaces, for_services, problem = (), (), (), str(error)
    modes = tuple(sorted(set(spec.modes or [Mode.LAYER2])))
    return Pool(
        key=source.metadata.key,
        ranges=nets.merge(ranges),
        announcement=Announcement(modes, tuple(spec.interfaces or ()), for_nodes),
        auto_assign=spec.auto_assign,
        buggy_ips=BuggyIPs.NEVER if spec.avoid_buggy_ips else BuggyIPs.GIVEN,
        priority=spec.priority,
        namespace_selectors=for_namespaces,
        service_selectors=for_services,
        bad_ranges=tuple(bad_ranges),
        problem=problem,
        created=source.metadata.creation_timestamp or "",
        generation=source.metadata.generation,
        status=_status(source.status),
    )


def _status(source: wire.PoolStatus) -> PoolStatus | None:
    for condition in source.conditions or ():
        if condition.type == names.READY_CONDITION:
            ready = Condition(condition.status, condition.reason, condition.message)
            return PoolStatus(source.used, source.free, source.free_ipv4, ready, condition.observed_generation)
    return None
