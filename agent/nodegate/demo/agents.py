"""The real agent, as a process on a throwaway node."""

import os
import subprocess
from http import HTTPStatus
from typing import NamedTuple, Self

from nodegate.cni.plugin import SOCKET_NAME
from nodegate.model.errors import Problem

from . import traffic
from .netns import wait_for
from .network import Node
from .pods import installed

HTTP_PORT = 9780  # The default of --http-address.
STOP_SECONDS = 30
_LOG_TAIL_CHARACTERS = 3000


class Response(NamedTuple):
    status: int | None  # None if the agent did not answer.
    body: str


class AgentProcess:
    start_seconds: float = 60

    def __init__(self, node: Node, *flags: object) -> None:
        self.node = node
        self.flags = flags
        self.program = installed("nodegate")
        self.process: subprocess.Popen[str] | None = None
        self._log_path = node.folder / "agent.log"

    @property
    def log(self) -> str:
        """All that the agent has logged on this node, over all its starts."""
        return self._log_path.read_text()

    def launch(self) -> Self:
        """Start the process, and do not wait for it."""
        node_flags = (
            f"--node-name={self.node.name}",
            f"--run-dir={self.node.run_dir}",
            f"--cni-cache-dir={self.node.folder / 'results'}",
        )
        command = (self.program, "agent", *node_flags, *self.flags)
        with open(self._log_path, "a") as log:
            self.process = self.node.start(*command, env=self._environment(), stdout=log, stderr=log)
        return self

    def _environment(self) -> dict[str, str]:
        return dict(os.environ)

    def wait_ready(self) -> Self:
        def is_ready() -> bool:
            if not self.process or self.process.poll() is not None:
                raise Problem("the agent has ended")
            return self.get("/readyz").status == HTTPStatus.OK and (self.node.run_dir / SOCKET_NAME).exists()

        try:
            wait_for(is_ready, "the agent to be ready", self.start_seconds)
        except Problem as error:
            raise Problem(f"{error}: {self.log[-_LOG_TAIL_CHARACTERS:]}") from None
        return self

    def start(self) -> Self:
        return self.launch().wait_ready()

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            self.process.wait(STOP_SECONDS)
        self.process = None

    def get(self, path: str) -> Response:
        """Make one request to the agent's HTTP port."""
        try:
            with traffic.connect(self.node, "127.0.0.1", HTTP_PORT, seconds=20) as sock:
                sock.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
                head, _, body = sock.makefile(newline="").read().partition("\r\n\r\n")
        except OSError:
            return Response(None, "")
        if not head:
            return Response(None, body)
        _version, status, *_ = head.split()
        return Response(int(status), body)
