"""What is different inside the emulated machines of `make kernels`."""

import os

# The kernel is the lab's own, so a test may unload its modules.
IS_EMULATED = os.environ.get("LAB_IS_EMULATED") == "1"
# The lab's waits are this many times longer.
SLOWDOWN = float(os.environ.get("LAB_SLOWDOWN", "1"))
