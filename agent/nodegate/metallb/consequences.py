"""What will differ because of how the agent treats the printed pools, and which Services that touches."""

from nodegate.model import names, nets
from nodegate.model.assignment import Mode

from . import selectors
from .findings import Findings, Level
from .objects import AddressPool, ClusterFacts, LabelledService

_HOW_TO_STAY_OFF_THE_NODES = (
    "To prevent that, have it ask for a pool, let an auto-assigning pool admit it, or run the agent with "
    f"--own-class-only on, which serves only the loadBalancerClass {names.CLASS}"
)


def report(pools: list[AddressPool], facts: ClusterFacts, findings: Findings) -> None:
    _report_announcing(pools, facts, findings)
    if not any(pool.auto_assign and pool.admits_everyone for pool, _ in pools):
        findings.add(
            Level.WIDER,
            "",
            "no auto-assigning pool admits every Service. One that none admits, and that asks for no pool or address, "
            "stays pending under MetalLB, but nodegate serves it on the nodes' addresses. "
            + _HOW_TO_STAY_OFF_THE_NODES,
        )
    for pool, _ in pools:
        if facts.namespace_labels and pool.namespace_selectors:
            is_matched = any(selectors.matches(pool.namespace_selectors, labels) for labels in facts.namespace_labels)
            if not is_matched:
                findings.add(
                    Level.NARROWER,
                    pool.document,
                    "it admits no namespace that exists. Where namespaceSelectors match none, MetalLB admits all; "
                    "for that, remove them",
                )
    node_addresses = {address for node in facts.nodes or () for address in node.addresses}
    for candidate in facts.load_balancers or ():
        _report_service(candidate, pools, node_addresses, findings)
    if facts.load_balancers is None:
        findings.add(
            Level.DIFFERS,
            "",
            "no Service was checked. Read from a cluster, the import names those that would lose their address, "
            "pending ones that would be served, and those with a loadBalancerClass that nodegate does not serve",
        )


def _report_announcing(pools: list[AddressPool], facts: ClusterFacts, findings: Findings) -> None:
    announced = [(pool, announcement) for pool, announcement in pools if not announcement.is_parked]
    for pool, announcement in announced:
        if Mode.LAYER2 in announcement.modes and len(announcement.interfaces) != 1:
            among = ", ".join(announcement.interfaces) or "every interface"
            text = f"MetalLB answers on {among}. nodegate answers on one, by preference that on the address's network"
            findings.add(Level.DIFFERS, pool.document, text)
        if Mode.ROUTED in announcement.modes:
            text = "Routed only keeps routes in the kernel's table 9780. A routing daemon such as BIRD must export them"
            findings.add(Level.DIFFERS, pool.document, text)
    if not announced:
        return
    findings.add(
        Level.DIFFERS,
        "",
        "a node announces only the Services that tolerate its taints. "
        f"Once any node has the label {names.ENABLE_LB}, only those on which it is true announce",
    )
    if facts.nodes is None:
        findings.add(
            Level.WIDER,
            "",
            f"a node labelled {names.EXCLUDED_FROM_LOAD_BALANCERS} announces when no other can, "
            "and under MetalLB never. If there is one, import from the cluster, "
            "or require in nodeSelectors that the label does not exist",
        )


def _report_service(
    candidate: LabelledService, pools: list[AddressPool], node_addresses: set[str], findings: Findings
) -> None:
    service = candidate.service
    subject = f"Service {service.key}"
    if service.balancer_class not in ("", names.CLASS):
        findings.add(
            Level.NARROWER,
            subject,
            f"nodegate never serves its loadBalancerClass {service.balancer_class}. If that is MetalLB's --lb-class, "
            f"make the Service again with {names.CLASS} and ask for its address, and run with --own-class-only on",
        )
        return
    virtual_ips = [address for address in service.ingress if address not in node_addresses]
    if service.ingress and not virtual_ips:
        return  # It is on the nodes' addresses already.
    keeps_an_address = False
    for address in virtual_ips:
        owner = next((found for found in pools if found.pool.offers(address)), None)
        if owner is None:
            findings.add(Level.NARROWER, subject, f"no printed pool offers its address {address}: add it to one")
        elif not owner.pool.admits(candidate):
            text = f"the pool {owner.pool.name} has its address {address}, but does not admit it: widen the selectors"
            findings.add(Level.NARROWER, subject, text)
        else:
            keeps_an_address = True
            if owner.announcement.is_parked:
                text = f"it keeps {address}, unannounced, in the pool {owner.pool.name}"
                findings.add(Level.NARROWER, subject, text)
    if service.address_pool and all(pool.name != service.address_pool for pool, _ in pools):
        findings.add(Level.DIFFERS, subject, f"it asks for the pool {service.address_pool}, which is not printed")
    if not service.ingress and service.asked_addresses:
        _report_pending_request(candidate, pools, findings)
    asks = service.address_pool or service.asked_addresses
    may_draw = any(pool.auto_assign and pool.admits(candidate) for pool, _ in pools)
    if not (keeps_an_address or asks or may_draw):
        text = "no auto-assigning pool admits it, so it would be served on the nodes' addresses"
        findings.add(Level.WIDER, subject, f"{text}. {_HOW_TO_STAY_OFF_THE_NODES}")


def _report_pending_request(candidate: LabelledService, pools: list[AddressPool], findings: Findings) -> None:
    """MetalLB has refused the address that this Service asks for, and nodegate is more lenient."""
    service, subject = candidate.service, f"Service {candidate.service.key}"
    asked = service.asked_addresses[0]
    try:
        is_offered = any(pool.offers(nets.canonical(asked)) and pool.admits(candidate) for pool, _ in pools)
    except ValueError:
        is_offered = False
    if is_offered:
        findings.add(Level.WIDER, subject, f"it is pending, and nodegate would give it {asked} if that is free")
    elif service.asked_in_spec and not service.address_pool:
        text = (
            f"it is pending, and may not have its loadBalancerIP {asked}, so it would be served on the nodes' addresses"
        )
        findings.add(Level.WIDER, subject, f"{text}. To prevent that, have it ask for a pool")
