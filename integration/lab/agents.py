"""The agent's process, with what tests need beyond the demo: signals, its status and its metrics."""

import json
import signal
import socket

from nodegate.cni.plugin import SOCKET_NAME
from nodegate.demo.agents import STOP_SECONDS, AgentProcess

from .emulation import SLOWDOWN


class LabAgent(AgentProcess):
    """A change to `program`, `flags` or `extra_environment` takes effect at the next start."""

    start_seconds = AgentProcess.start_seconds * SLOWDOWN

    def __init__(self, node, *flags):
        super().__init__(node, *flags)
        self.extra_environment = {}

    def _environment(self):
        return super()._environment() | self.extra_environment

    def stop(self, stop_signal=signal.SIGTERM):
        """End the process, even if a test has paused it, and wait until it has gone."""
        if self.process:
            self.process.send_signal(signal.SIGCONT)
            self.process.send_signal(stop_signal)
            self.process.wait(STOP_SECONDS * SLOWDOWN)
        self.process = None

    def metric(self, prefix):
        """Return the sum of the series whose name and labels start with `nodegate_` and this prefix."""
        lines = self.get("/metrics").body.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"nodegate_{prefix}"))

    def status(self):
        """Return what `nodegate status -o json` would print, decoded."""
        with socket.socket(socket.AF_UNIX) as sock:
            sock.connect(str(self.node.run_dir / SOCKET_NAME))
            sock.sendall(b'{"ask": "status"}\n')
            return json.loads(sock.makefile().readline())
