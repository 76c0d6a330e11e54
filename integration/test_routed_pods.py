"""The policy tests again, with pods on routed interfaces and no bridge."""

from .test_policy_traffic import *  # noqa: F403

LAB = {"main": "ptp"}
