"""The real agent, as a process on a throwaway node."""

import json
import os
import signal
import socket
import subprocess
from typing import Any

from nodegate.cni.plugin import SOCKET_NAME
from nodegate.model.errors import Problem

from . import traffic
from .netns import wait_for
from .network import Node
from .pods import installed


class AgentProcess:
    def __init__(self, node: Node, *flags: object) -> None:
        self.node, self.flags = node, flags
        self.program: tuple[object, ...] = (installed("nodegate"),)
        self.environment: dict[str, str] = {}  # Added to this process's own.
        self.process: subprocess.Popen[str] | None = None
        self._log = node.folder / "agent.log"

    @property
    def log(self) -> str:
        return self._log.read_text()

    def launch(self) -> AgentProcess:
        own = (
            "--node-name",
            self.node.name,
            "--run-dir",
            self.node.run_dir,
            "--cni-cache-dir",
            self.node.folder / "results",
        )
        with open(self._log, "a") as log:
            command = (*self.program, "agent", *own, *self.flags)
            self.process = self.node.start(*command, env=os.environ | self.environment, stdout=log, stderr=log)
        return self

    def wait_ready(self) -> AgentProcess:
        def is_ready() -> bool:
            if not self.process or self.process.poll() is not None:
                raise Problem("the agent has ended")
            return self.get("/readyz")[0] == 200 and (self.node.run_dir / SOCKET_NAME).exists()

        try:
            wait_for(is_ready, "the agent to be ready", 60)
        except Problem as error:
            raise Problem(f"{error}: {self.log[-3000:]}") from None
        return self

    def start(self) -> AgentProcess:
        return self.launch().wait_ready()

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self.process:
            self.process.send_signal(signal.SIGCONT)
            self.process.send_signal(how)
            self.process.wait(30)
        self.process = None

    def get(self, path: str) -> tuple[int, str]:
        try:
            with traffic.connect(self.node, "127.0.0.1", 9780, seconds=20) as link:
                link.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
                head, _, body = link.makefile(newline="").read().partition("\r\n\r\n")
        except OSError:
            return 0, ""
        return int(head.split()[1]) if head else 0, body

    def metric(self, name: str) -> float:
        """The sum of the series whose name and labels start so."""
        lines = self.get("/metrics")[1].splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"nodegate_{name}"))

    def status(self) -> Any:
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(str(self.node.run_dir / SOCKET_NAME))
            link.sendall(b'{"ask": "status"}\n')
            return json.loads(link.makefile().readline())
