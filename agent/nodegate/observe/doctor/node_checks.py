"""Checks of the CNI folders, and of what else runs on the node."""

import os
from pathlib import Path

from nodegate.cni import chaining
from nodegate.model import k3s

from .facts import Facts
from .finding import Finding, State


def plugin(facts: Facts) -> Finding:
    if not facts.does_policy:
        return Finding("plugin", State.OK, "not needed, since the policy job is off")
    if not facts.cni_conf_dir:
        return Finding("plugin", State.OK, "not checked, since no --cni-conf-dir is given")
    fix = "start the agent with the --cni-conf-dir and --cni-bin-dir that the container runtime uses"
    try:
        if facts.cni_bin_dir:
            chaining.check_bin_dir(Path(facts.cni_conf_dir), Path(facts.cni_bin_dir))
        path = chaining.check(Path(facts.cni_conf_dir))
    except chaining.WrongBinDir as error:
        return Finding("plugin", State.FAULT, str(error), "point both the flag and the pod's volume at that folder")
    except chaining.NotChained as error:
        return Finding("plugin", State.FAULT, str(error), fix)
    if facts.cni_bin_dir and not os.access(Path(facts.cni_bin_dir, chaining.PLUGIN), os.X_OK):
        return Finding("plugin", State.FAULT, f"{facts.cni_bin_dir} lacks {chaining.PLUGIN}", fix)
    return Finding("plugin", State.OK, f"chained in {path}")


def servicelb(facts: Facts) -> list[Finding]:
    if not facts.has_cluster:
        return []
    sign = f"pod {facts.servicelb_pod} runs here" if facts.servicelb_pod else ""
    if sign and facts.does_load_balancing and facts.is_servicelb_abandoned:
        message = f"{sign}, and k3s will not delete it, because its cloud controller is off"
        namespace, _, _name = facts.servicelb_pod.partition("/")
        return [Finding("ServiceLB", State.WARNING, message, k3s.servicelb_removal(namespace))]
    return [_k3s_component("ServiceLB", sign, "--disable=servicelb", is_replaced=facts.does_load_balancing)]


def kube_router(facts: Facts) -> list[Finding]:
    if not facts.has_cluster:
        return []
    sign = facts.sign_of_kube_router
    return [_k3s_component("kube-router", sign, "--disable-network-policy", is_replaced=facts.does_policy)]


def _k3s_component(name: str, sign_of_running: str, flag_to_disable: str, *, is_replaced: bool) -> Finding:
    """A part of k3s must be off if nodegate does its job."""
    if not sign_of_running:
        return Finding(name, State.OK, "not running")
    if not is_replaced:
        return Finding(name, State.OK, "keeps its job")
    fix = f"restart each k3s server with {flag_to_disable}, then each agent"
    return Finding(name, State.WARNING, f"still on: {sign_of_running}", fix)
