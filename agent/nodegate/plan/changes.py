"""What one commit has changed, for the parts of the agent that have work to do after it."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

from nodegate.services.frontends import Frontend, FrontendKey


@dataclass(frozen=True, slots=True, kw_only=True)
class Changes:
    # Local addresses whose conntrack entries belong to an earlier owner.
    addresses_to_clear: frozenset[str]
    # Each frontend that has changed, as it was before. None means that it is new.
    frontends_before: Mapping[FrontendKey, Frontend | None]
    # The Services whose status may have to change.
    services: frozenset[str]
    local_pods_changed: bool
    pod_ranges_changed: bool
    port_claims_changed: bool
    # Whether other nodes' rules may now depend on a local pod that they did not depend on.
    dependents_changed: bool
    is_first_commit: bool

    # What the writer had to do. The commit loop fills these in.
    rules_written: bool = False
    tables_rebuilt: bool = False
    tampering_repaired: bool = False

    @property
    def may_have_missed_something(self) -> bool:
        """Whether the kernel may hold state that our rules did not watch over: it has been without them."""
        return self.is_first_commit or self.tables_rebuilt or self.tampering_repaired

    def followed_by(self, later: Changes) -> Changes:
        """Both commits as one, for a consumer that failed on the first."""
        return Changes(
            addresses_to_clear=self.addresses_to_clear | later.addresses_to_clear,
            frontends_before=MappingProxyType({**later.frontends_before, **self.frontends_before}),
            services=self.services | later.services,
            local_pods_changed=self.local_pods_changed or later.local_pods_changed,
            pod_ranges_changed=self.pod_ranges_changed or later.pod_ranges_changed,
            port_claims_changed=self.port_claims_changed or later.port_claims_changed,
            dependents_changed=self.dependents_changed or later.dependents_changed,
            is_first_commit=self.is_first_commit or later.is_first_commit,
            rules_written=self.rules_written or later.rules_written,
            tables_rebuilt=self.tables_rebuilt or later.tables_rebuilt,
            tampering_repaired=self.tampering_repaired or later.tampering_repaired,
        )
