"""Churn for a long time, and print what must stay flat. The first argument is the minutes."""

import os
import re
import sys
import time
from pathlib import Path

from .lab import packets
from .lab.churn import Churn, verdicts_hold
from .lab.cluster import Lab


def sample(node):
    process = Path("/proc", str(node.agent.process.pid))
    return {
        "KiB": int(re.search(r"VmRSS:\s+(\d+)", (process / "status").read_text())[1]),
        "descriptors": len(os.listdir(process / "fd")),
        "kernel objects": len(packets.rules(node)),
        "files": len(os.listdir(node.run_dir / "state")),
    }


def main(minutes="20"):
    lab, samples = Lab(), []
    with verdicts_hold(lab), packets.Repeating(Churn(lab).step, 0.2) as churn:
        for minute in range(1, int(minutes) + 1):
            time.sleep(60)
            samples.append(sample(lab.n1))
            print(f"minute {minute}: {len(churn.results)} steps, {samples[-1]}", flush=True)
    lab.close()
    assert set(churn.results) == {None}, set(churn.results)
    first_half = samples[: len(samples) // 2 + 1]
    for name, slack in (("KiB", 3000), ("descriptors", 15), ("kernel objects", 60), ("files", 8)):
        assert samples[-1][name] <= max(earlier[name] for earlier in first_half) + slack, name


if __name__ == "__main__":
    main(*sys.argv[1:])
