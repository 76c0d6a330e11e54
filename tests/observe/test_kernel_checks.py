"""How grave `doctor` finds each missing part of the kernel. No module can hide the bridge family, so it is here."""

import pytest

from nodegate.observe.doctor import kernel_checks
from nodegate.observe.doctor.facts import Facts
from nodegate_dataplane.nft.features import Feature, Purpose


@pytest.mark.parametrize(
    ("purpose", "facts", "has_bridged_pods", "expected"),
    [
        (Purpose.EVERYTHING, Facts(does_load_balancing=False), False, "fault"),
        (Purpose.SERVICES, Facts(), False, "fault"),
        (Purpose.SERVICES, Facts(does_load_balancing=False), False, "ok"),
        (Purpose.VIRTUAL_IPS, Facts(), False, "warning"),
        (Purpose.BRIDGED_PODS, Facts(), True, "fault"),
        (Purpose.BRIDGED_PODS, Facts(), False, "warning"),
        (Purpose.BRIDGED_PODS, Facts(does_policy=False), True, "ok"),
    ],
)
def test_a_missing_feature_is_a_fault_where_the_node_needs_it(monkeypatch, purpose, facts, has_bridged_pods, expected):
    monkeypatch.setattr(kernel_checks.features, "missing_subsystems", lambda: [Feature("part", "its_module", purpose)])
    monkeypatch.setattr(kernel_checks.breakers, "kernel_has_vxlan", lambda: True)
    monkeypatch.setattr(kernel_checks, "_has_bridged_pods", lambda: has_bridged_pods)
    (finding,) = kernel_checks.kernel(facts)
    assert finding.state == expected
    assert ("part (its_module)" in finding.message) == (expected != "ok")
