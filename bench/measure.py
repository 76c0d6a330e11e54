"""Timing and printing."""

import os
import re
import statistics
import time
from pathlib import Path

_CPU_TIME_FIELDS = slice(11, 15)  # utime, stime, cutime and cstime, counted from after the command's name.
_IDLE_CORES = 0.15


def timed(action, *arguments):
    """Run the action, and return how many milliseconds it took."""
    began = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - began) * 1000


def spread(times):
    ordered = sorted(times)
    p99 = ordered[int(len(ordered) * 0.99)]
    return f"median {statistics.median(ordered):.2f} ms, p99 {p99:.2f} ms, n={len(ordered)}"


def show(what, figure):
    print(f"{what:<66} {figure}", flush=True)


def memory(process):
    """Resident MiB."""
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def cpu_seconds(process):
    """Its own, and that of the children it has waited for."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[_CPU_TIME_FIELDS])) / os.sysconf("SC_CLK_TCK")


def until_idle(*processes):
    while True:
        before = sum(map(cpu_seconds, processes))
        time.sleep(1)
        if sum(map(cpu_seconds, processes)) - before < _IDLE_CORES:
            return
