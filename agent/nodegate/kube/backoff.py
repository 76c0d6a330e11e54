"""Waits that grow, with jitter, so that many agents do not return at once."""

import asyncio
import random


class Backoff:
    def __init__(self, first: float = 0.1, longest: float = 5) -> None:
        self._first, self._longest, self._next = first, longest, first

    def reset(self) -> None:
        self._next = self._first

    async def wait(self, at_least: float = 0) -> None:
        await asyncio.sleep(max(at_least, self._next * random.uniform(0.7, 1)))
        self._next = min(self._next * 2, self._longest)
