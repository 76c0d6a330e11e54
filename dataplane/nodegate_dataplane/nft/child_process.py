"""Runs libnftables in a child process, for requests that read other programs' tables and so may crash it."""

import json
import resource
import signal
import subprocess
import sys
from typing import Any

from nodegate_dataplane.distribution import import_binding
from nodegate_dataplane.errors import KernelError

_TIMEOUT_SECONDS = 60


class LibraryCrashed(KernelError):
    """libnftables ended its process with a signal."""


def run(*commands: dict[str, Any]) -> list[dict[str, Any]]:
    """Run commands of libnftables-json(5) as one transaction, and return the objects that they list.

    Never list a table or the ruleset: nft 1.0.6 prints freed memory for a table that has exactly one flag.
    """
    request = json.dumps({"nftables": commands}).encode()
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__], input=request, capture_output=True, timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise KernelError(f"libnftables did not answer within {_TIMEOUT_SECONDS} s") from error
    if child.returncode < 0:
        raise LibraryCrashed(f"libnftables crashed ({signal.strsignal(-child.returncode)})")
    if child.returncode:
        _, _, last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")
        raise KernelError(last_line)
    try:
        return list(json.loads(child.stdout)["nftables"]) if child.stdout else []
    except ValueError as error:
        raise KernelError(f"libnftables printed invalid JSON ({error})") from error


def _serve_one_request() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The parent reports a crash, so it needs no core file.
    nft = import_binding("nftables", "python3-nftables").Nftables()
    nft.set_json_output(True)
    nft.set_terse_output(True)  # A block list can have a million elements, and no caller reads them.
    failed, output, report = nft.cmd(sys.stdin.read())
    if failed:
        sys.exit(report.partition("\n")[0] or "libnftables refused the request")
    sys.stdout.buffer.write(output.encode())


if __name__ == "__main__":
    _serve_one_request()
