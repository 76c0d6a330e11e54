"""Timing and printing."""

import os
import re
import statistics
import time
from pathlib import Path


def timed(action, *arguments):
    """Milliseconds."""
    began = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - began) * 1000


def spread(times):
    ordered = sorted(times)
    return (
        f"median {statistics.median(ordered):.2f} ms, p99 {ordered[int(len(ordered) * 0.99)]:.2f} ms, n={len(ordered)}"
    )


def show(what, figure):
    print(f"{what:<66} {figure}", flush=True)


def memory(process):
    """Resident MiB."""
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def cpu_seconds(process):
    """Its own, and that of the children it has waited for."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def until_idle(*processes):
    while True:
        before = sum(map(cpu_seconds, processes))
        time.sleep(1)
        if sum(map(cpu_seconds, processes)) - before < 0.15:
            return
