"""Asks other nodes to confirm a pod, and tells the quarantine what they say."""

import asyncio
from collections.abc import Callable

from nodegate.support.waiting import wait_and_clear

from .confirmations import Checkpoint
from .peers import Outcome, Peers
from .publisher import Publisher
from .quarantine import Quarantine
from .question import Question

_BACKGROUND_WAIT_SECONDS = 2
_PAUSE_BETWEEN_ROUNDS_SECONDS = 0.5


class Handshake:
    def __init__(
        self, quarantine: Quarantine, publisher: Publisher, peers: Peers, perform_effects: Callable[[], None]
    ) -> None:
        self.publisher, self.peers = publisher, peers
        self._quarantine, self._perform_effects = quarantine, perform_effects
        self._has_questions = asyncio.Event()
        self._checkpoint_tasks: set[asyncio.Task[None]] = set()  # The loop keeps only a weak reference.

    def wake(self) -> None:
        self._has_questions.set()

    async def run(self) -> None:
        """Keep asking each node that holds an address in quarantine."""
        self._quarantine.save()
        while True:
            questions = self._quarantine.open_questions()
            self._perform_effects()
            if questions:
                await asyncio.gather(
                    *(self.ask(node, question, _BACKGROUND_WAIT_SECONDS) for node, question in questions)
                )
                await asyncio.sleep(_PAUSE_BETWEEN_ROUNDS_SECONDS)
            else:
                await wait_and_clear(self._has_questions)

    async def ask(self, node: str, question: Question, seconds: float) -> Outcome:
        outcome = await self.peers.confirm(node, question, seconds)
        if outcome in (Outcome.CONFIRMED, Outcome.NO_AGENT):
            if checkpoint := self._quarantine.node_confirmed(node, question):
                task = asyncio.create_task(self._confirm_checkpoint(node, checkpoint, outcome))
                self._checkpoint_tasks.add(task)
                task.add_done_callback(self._checkpoint_tasks.discard)
            self._perform_effects()
        return outcome

    async def _confirm_checkpoint(self, node: str, checkpoint: Checkpoint, outcome: Outcome) -> None:
        # An agent that is listing pods again can apply the new sandbox before it notices which pods are gone.
        # It says yes to the empty question only when it has finished that.
        if outcome is Outcome.NO_AGENT or await self.peers.ask(node, Question(), _BACKGROUND_WAIT_SECONDS):
            self._quarantine.checkpoint_confirmed(node, checkpoint)
            self._perform_effects()
