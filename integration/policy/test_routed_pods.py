"""The policy tests again, with pods on routed interfaces and no bridge."""

from integration.policy.test_forwarding_pods import *  # noqa: F403
from integration.policy.test_policy_traffic import *  # noqa: F403

LAB = {"main_plugin": "ptp"}
