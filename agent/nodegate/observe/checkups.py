"""Runs `doctor` now and then, in a child process, and reports what it finds as events on the Node."""

import asyncio
import logging
import sys
import time
from collections.abc import Callable

import msgspec

from nodegate.model import kinds
from nodegate.model.cluster import Cluster
from nodegate.model.objects import Node
from nodegate.observe.doctor.facts import Facts
from nodegate.observe.doctor.finding import LEFTOVERS, Finding
from nodegate.sources.api import events
from nodegate.sources.api.client import Api
from nodegate.support.waiting import wait_and_clear

log = logging.getLogger(__name__)

_FIRST_AFTER = 30
_USUALLY_EVERY = 1800
# A k3s agent keeps its kube-router until its own restart, and until then puts back what we remove.
_AFTER_LEFTOVERS_EVERY, _AFTER_LEFTOVERS_FOR = 30, 3600


class Checkups:
    def __init__(self, cluster: Cluster, node: str, read_facts: Callable[[], Facts], api: Api, kubeconfig: str) -> None:
        self._cluster, self._node, self._read_facts = cluster, node, read_facts
        self._api, self._kubeconfig = api, kubeconfig
        self._due = asyncio.Event()

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and new and old.k3s_arguments != new.k3s_arguments:
            self._due.set()

    async def run(self) -> None:
        if not self._read_facts().runs_k3s:  # On k3s, kube-router's leftovers would refuse every new pod.
            await asyncio.sleep(_FIRST_AFTER)
        reported: set[Finding] = set()
        watchful_until = 0.0
        while True:
            findings = {finding for finding in await self._examine(self._read_facts()) if finding.state != "ok"}
            for finding in findings - reported:
                await self._report(finding)
            reported = findings
            if any(finding.check == LEFTOVERS for finding in findings):
                watchful_until = time.monotonic() + _AFTER_LEFTOVERS_FOR
            is_watchful = time.monotonic() < watchful_until
            await wait_and_clear(self._due, _AFTER_LEFTOVERS_EVERY if is_watchful else _USUALLY_EVERY)

    async def _report(self, finding: Finding) -> None:
        message, is_fault = finding.sentence, finding.state != "fixed"
        log.log(logging.WARNING if is_fault else logging.INFO, "%s: %s", finding.check, message)
        if node := self._cluster.nodes.get(self._node):
            reason = finding.check.title().replace(" ", "").replace("-", "").replace("_", "")
            await events.record(self._api, node.key, kinds.NODE, node.key, node.uid, reason, message, warning=is_fault)

    async def _examine(self, facts: Facts) -> list[Finding]:
        command = (sys.executable, "-m", "nodegate.observe.doctor.examination", self._kubeconfig)
        try:
            child = await asyncio.create_subprocess_exec(*command, stdin=-1, stdout=-1, stderr=-1)
        except OSError as error:
            log.warning("the node's check-up cannot start: %s", error)
            return []
        output, complaint = await child.communicate(msgspec.json.encode(facts))
        if child.returncode:
            log.warning("the node's check-up failed: %s", complaint.decode(errors="replace")[-300:])
            return []
        return msgspec.json.decode(output, type=list[Finding])
