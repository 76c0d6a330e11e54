"""A network namespace, and commands and sockets inside it."""

import contextlib
import ctypes
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from nodegate.model.errors import Problem

from . import isolation

_libc = ctypes.CDLL(None, use_errno=True)
_CLONE_NEWNET = 0x40000000
_THREAD_NETNS = "/proc/thread-self/ns/net"
_POLL_SECONDS = 0.02


def _raise_on_failure(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def _restoring_netns() -> Iterator[None]:
    with open(_THREAD_NETNS) as original:
        try:
            yield
        finally:
            _raise_on_failure(_libc.setns(original.fileno(), _CLONE_NEWNET))


def wait_for[Result](condition: Callable[[], Result], what: str = "a condition", seconds: float = 30) -> Result:
    """Call `condition` until its result is true, and return that result."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise Problem(f"waited {seconds} s in vain for {what}")
        time.sleep(_POLL_SECONDS)
    return result


class Netns:
    """A new network namespace. It lives until it is closed and nothing is left inside it."""

    def __init__(self) -> None:
        isolation.scratch_folder()  # This raises outside the throwaway namespaces.
        with _restoring_netns():
            _raise_on_failure(_libc.unshare(_CLONE_NEWNET))
            self._descriptor = os.open(_THREAD_NETNS, os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        self.sysctl("ipv6/conf/default/accept_dad=0", "ipv6/conf/all/accept_dad=0", "ipv4/conf/all/rp_filter=0")

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Moves the calling thread alone. What it opens or starts meanwhile stays inside."""
        with _restoring_netns():
            _raise_on_failure(_libc.setns(self._descriptor, _CLONE_NEWNET))
            yield

    def sysctl(self, *settings: str) -> None:
        """Each setting is `path=value`, with the path relative to /proc/sys/net."""
        with self.entered():
            for setting in settings:
                name, _, value = setting.partition("=")
                Path("/proc/sys/net", name).write_text(value)

    def socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        with self.entered():
            return socket.socket(family, kind, protocol)

    def start(self, *command: object, **options: Any) -> subprocess.Popen[str]:
        """Start a command, and do not wait for it."""
        with self.entered():
            return subprocess.Popen([str(argument) for argument in command], text=True, **options)

    def attempt(self, *command: object, **options: Any) -> subprocess.CompletedProcess[str]:
        """Run a command that is allowed to fail."""
        with self.entered():
            return subprocess.run([str(argument) for argument in command], capture_output=True, text=True, **options)

    def run(self, *command: object, **options: Any) -> str:
        """Run a command that must succeed, and return its output."""
        done = self.attempt(*command, **options)
        if done.returncode:
            raise Problem(f"{' '.join(map(str, command))} failed: {done.stderr or done.stdout}")
        return done.stdout

    def ip(self, *commands: str) -> None:
        """Run several commands of `ip` in one process."""
        self.run("ip", "-batch", "-", input="\n".join(commands))
