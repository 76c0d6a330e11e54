"""Runs `doctor` now and then, in a child process, and reports what it finds as events on the Node."""

import asyncio
import logging
import sys
import time
from asyncio.subprocess import PIPE
from collections.abc import Callable

import msgspec

from nodegate.model import kinds
from nodegate.model.cluster import Cluster
from nodegate.model.objects import Node
from nodegate.observe.doctor.facts import Facts
from nodegate.observe.doctor.finding import LEFTOVERS, POD_ACCEPTS, Finding, State
from nodegate.sources.api import events
from nodegate.sources.api.client import Api
from nodegate.support.waiting import wait_and_clear

log = logging.getLogger(__name__)

_FIRST_DELAY_SECONDS = 30
_PERIOD_SECONDS = 1800
# A k3s agent keeps its kube-router until its own restart, and until then puts back what we remove.
# So after leftovers were found, the period is short for a while.
_SHORT_PERIOD_SECONDS = 30
_SHORT_PERIOD_LASTS_SECONDS = 3600
# A reload of the host's firewall removes the rules that let pods through it. kube-router puts its own back this often.
_POD_ACCEPTS_PERIOD_SECONDS = 300
_MAX_LOGGED_CHARACTERS = 300


class Checkups:
    def __init__(
        self,
        cluster: Cluster,
        node: str,
        read_facts: Callable[[], Facts],
        api: Api,
        kubeconfig: str,
        has_tried_to_chain: asyncio.Event,
    ) -> None:
        self._cluster, self._node, self._read_facts = cluster, node, read_facts
        self._api, self._kubeconfig = api, kubeconfig
        self._has_tried_to_chain = has_tried_to_chain
        self._due = asyncio.Event()
        self._has_started = False

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if (new and new.k3s_arguments != (old.k3s_arguments if old else "") and self._has_started) or (
            old and new and new.key == self._node and old.pod_ranges != new.pod_ranges
        ):
            self._due.set()

    async def run(self) -> None:
        await self._has_tried_to_chain.wait()  # Until then the plugin would be reported as missing.
        # On k3s the first check-up can wait no longer: kube-router's leftovers would refuse every new pod.
        if not self._read_facts().runs_k3s:
            await asyncio.sleep(_FIRST_DELAY_SECONDS)
        self._has_started = True
        reported: set[Finding] = set()
        short_period_until = 0.0
        while True:
            all_findings = await self._examine(self._read_facts())
            findings = {finding for finding in all_findings if finding.state is not State.OK}
            for finding in findings - reported:
                await self._report(finding)
            reported = findings
            if any(finding.check == LEFTOVERS for finding in findings):
                short_period_until = time.monotonic() + _SHORT_PERIOD_LASTS_SECONDS
            period = _PERIOD_SECONDS
            if time.monotonic() < short_period_until:
                period = _SHORT_PERIOD_SECONDS
            elif any(finding.check == POD_ACCEPTS for finding in all_findings):
                period = _POD_ACCEPTS_PERIOD_SECONDS
            await wait_and_clear(self._due, period)

    async def _report(self, finding: Finding) -> None:
        message, is_warning = finding.sentence, finding.state is not State.FIXED
        log.log(logging.WARNING if is_warning else logging.INFO, "%s: %s", finding.check, message)
        if node := self._cluster.nodes.get(self._node):
            reason = _event_reason(finding.check)
            await events.record(
                self._api, node.key, kinds.NODE, node.key, node.uid, reason, message, warning=is_warning
            )

    async def _examine(self, facts: Facts) -> list[Finding]:
        command = (sys.executable, "-m", "nodegate.observe.doctor.examination", self._kubeconfig)
        try:
            child = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=PIPE)
        except OSError as error:
            log.warning("the node's check-up cannot start: %s", error)
            return []
        output, error_output = await child.communicate(msgspec.json.encode(facts))
        if child.returncode:
            log.warning(
                "the node's check-up failed: %s", error_output.decode(errors="replace")[-_MAX_LOGGED_CHARACTERS:]
            )
            return []
        return msgspec.json.decode(output, type=list[Finding])


def _event_reason(check: str) -> str:
    """The check "kube-router leftovers" has the reason KubeRouterLeftovers."""
    return check.title().replace(" ", "").replace("-", "").replace("_", "")
