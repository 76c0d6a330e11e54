"""Runs `doctor` now and then, in a child process, and reports what it finds as events on the Node."""

import asyncio
import logging
import sys
import time

import msgspec

from nodegate.daemon.commit_loop import CommitLoop
from nodegate.daemon.options import Options
from nodegate.model import kinds
from nodegate.model.objects import Node, Object
from nodegate.observe.doctor.facts import Facts, gather
from nodegate.observe.doctor.finding import LEFTOVERS, Finding
from nodegate.sources.api import events
from nodegate.sources.api.client import Api
from nodegate.support.waiting import wait_and_clear

log = logging.getLogger(__name__)

_USUALLY_EVERY = 1800
# A k3s agent keeps its kube-router until its own restart, and until then puts back what we remove.
_AFTER_LEFTOVERS_EVERY, _AFTER_LEFTOVERS_FOR = 30, 3600


class Checkups:
    def __init__(self, commits: CommitLoop, options: Options, api: Api) -> None:
        self._commits, self._options, self._api = commits, options, api
        self._due = asyncio.Event()
        commits.on_object.append(self._object_changed)

    def _object_changed(self, _kind: kinds.Kind, old: Object | None, new: Object | None) -> None:
        if isinstance(old, Node) and isinstance(new, Node) and old.k3s_arguments != new.k3s_arguments:
            self._due.set()

    async def run(self) -> None:
        await self._commits.enforcing.wait()
        plan, options, reported, watchful_until = self._commits.plan, self._options, set[Finding](), 0.0
        await asyncio.sleep(0 if gather(plan.cluster, plan.settings.node).runs_k3s else 30)
        while True:
            facts = msgspec.structs.replace(
                gather(plan.cluster, plan.settings.node),
                is_enforcing=bool(plan.policy) and not self._commits.problem,
                does_policy=plan.settings.policy,
                does_load_balancing=plan.settings.load_balancer,
                cni_conf_dir=str(options.cni_conf_dir or ""),
                cni_bin_dir=str(options.cni_bin_dir or ""),
                lease_namespace=options.lease_namespace,
                host_root=str(options.host_root),
            )
            findings = {each for each in await self._examine(facts) if each.state != "ok"}
            node = plan.cluster.nodes.get(plan.settings.node)
            for each in findings - reported:
                message, is_fault = each.sentence, each.state != "fixed"
                log.log(logging.WARNING if is_fault else logging.INFO, "%s: %s", each.check, message)
                if node:
                    reason = each.check.title().replace(" ", "").replace("-", "").replace("_", "")
                    await events.record(
                        self._api, node.key, kinds.NODE, node.key, node.uid, reason, message, warning=is_fault
                    )
            reported = findings
            if any(each.check == LEFTOVERS for each in findings):
                watchful_until = time.monotonic() + _AFTER_LEFTOVERS_FOR
            await wait_and_clear(
                self._due, _AFTER_LEFTOVERS_EVERY if time.monotonic() < watchful_until else _USUALLY_EVERY
            )

    async def _examine(self, facts: Facts) -> list[Finding]:
        command = (sys.executable, "-m", "nodegate.observe.doctor.examination", self._options.kubeconfig)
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
