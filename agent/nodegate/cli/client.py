"""Asks the running agent, over its Unix socket."""

import json
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nodegate.cni.plugin import SOCKET_NAME
from nodegate.model.errors import Problem

_STATUS_TIMEOUT_SECONDS = 30


class AgentSilent(Problem):
    """The agent's process is there, and does not answer."""


def status(run_dir: Path) -> dict[str, Any]:
    """The document that `observe.status` builds."""
    document: dict[str, Any] = next(_ask(run_dir, "status", _STATUS_TIMEOUT_SECONDS))
    return document


def drops(run_dir: Path) -> Iterator[dict[str, Any] | None]:
    """Yield None once the agent is listening, and then each denied packet."""
    return _ask(run_dir, "drops", timeout=None)


def _ask(run_dir: Path, question: str, timeout: float | None) -> Iterator[Any]:
    """Yield each line of the answer; an empty one as None."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout)
            connection.connect(str(run_dir / SOCKET_NAME))
            connection.sendall(json.dumps({"ask": question}).encode() + b"\n")
            for line in connection.makefile("rb"):
                yield json.loads(line) if line.strip() else None
    except PermissionError:
        raise Problem(f"only root may ask the agent in {run_dir}") from None
    except TimeoutError:
        raise AgentSilent(f"the agent in {run_dir} has not answered for {timeout} s: see its log") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise Problem(f"no agent answers in {run_dir} ({cause}): start it, or give its --run-dir") from error
    raise Problem("the agent has stopped")
