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
_NETWORK = 0x40000000


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def _returning() -> Iterator[None]:
    with open("/proc/thread-self/ns/net") as home:
        try:
            yield
        finally:
            _check(_libc.setns(home.fileno(), _NETWORK))


def wait_for[Result](condition: Callable[[], Result], what: str = "a condition", seconds: float = 30) -> Result:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise Problem(f"waited {seconds} s in vain for {what}")
        time.sleep(0.02)
    return result


class Netns:
    """It lives as long as its descriptor, or anything inside it."""

    def __init__(self, path: str = "") -> None:
        isolation.scratch()
        with _returning():
            if not path:
                _check(_libc.unshare(_NETWORK))
            self._descriptor = os.open(path or "/proc/thread-self/ns/net", os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        if not path:
            self.sysctl("ipv6/conf/default/accept_dad=0", "ipv6/conf/all/accept_dad=0", "ipv4/conf/all/rp_filter=0")

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Moves the calling thread alone. What it opens or starts meanwhile stays inside."""
        with _returning():
            _check(_libc.setns(self._descriptor, _NETWORK))
            yield

    def sysctl(self, *settings: str) -> None:
        with self.entered():
            for name, _, value in (each.partition("=") for each in settings):
                Path("/proc/sys/net", name).write_text(value)

    def socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        with self.entered():
            return socket.socket(family, kind, protocol)

    def start(self, *command: object, **options: Any) -> subprocess.Popen[str]:
        with self.entered():
            return subprocess.Popen([str(each) for each in command], text=True, **options)

    def attempt(self, *command: object, **options: Any) -> subprocess.CompletedProcess[str]:
        with self.entered():
            return subprocess.run([str(each) for each in command], capture_output=True, text=True, **options)

    def run(self, *command: object, **options: Any) -> str:
        done = self.attempt(*command, **options)
        if done.returncode:
            raise Problem(f"{' '.join(map(str, command))} failed: {done.stderr or done.stdout}")
        return done.stdout

    def ip(self, *commands: str) -> None:
        self.run("ip", "-batch", "-", input="\n".join(commands))
