"""Keeps the agent alive and unready on a kernel that lacks what it needs to start, so that it can say what."""

import asyncio
import contextlib
import logging

from nodegate.observe import probes
from nodegate_dataplane.nft import features

from .options import Options

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 5


async def until_usable(options: Options) -> None:
    """Return once the kernel has netfilter's netlink subsystems. Their modules may be installed at any time."""
    lacking = features.missing_subsystems()
    if not lacking:
        return
    log.error("%s, so the agent waits", features.describe(lacking))
    serving = asyncio.create_task(
        probes.serve(options.http_host, options.http_port, why_unready=lambda: features.describe(lacking))
    )
    while lacking := features.missing_subsystems():
        await asyncio.wait([serving], timeout=_SECONDS_BETWEEN_LOOKS)
        if serving.done():
            serving.result()  # It ends only by raising.
    serving.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await serving  # The agent needs its port.
