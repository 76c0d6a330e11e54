"""Asks the running agent."""

import json
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nodegate.cni.plugin import SOCKET_NAME
from nodegate.model.errors import Problem


class AgentSilent(Problem):
    """The agent's process is there, and does not answer."""


def ask(run_dir: Path, what: str, timeout: float | None = 30) -> Iterator[Any]:
    """Yield each line of the answer; an empty one as None."""
    try:
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(timeout)
            link.connect(str(run_dir / SOCKET_NAME))
            link.sendall(json.dumps({"ask": what}).encode() + b"\n")
            yield from (json.loads(line) if line.strip() else None for line in link.makefile("rb"))
    except PermissionError:
        raise Problem(f"only root may ask the agent in {run_dir}") from None
    except TimeoutError:
        raise AgentSilent(f"the agent in {run_dir} has not answered for {timeout} s: see its log") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise Problem(f"no agent answers in {run_dir} ({cause}): start it, or give its --run-dir") from error
    raise Problem("the agent has stopped")
