import importlib
import os
import sys

NAMES = ("change", "services", "policy", "shapes", "packets", "failover", "repair", "release")

print(f"{os.cpu_count()} cores, Linux {os.uname().release}, Python {sys.version.split()[0]}")
for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"Choose from: {' '.join(NAMES)}")
    print(f"\n== {name}", flush=True)
    importlib.import_module(f"bench.{name}").run()
