"""python -m integration.lab COMMAND..."""

import sys

from nodegate.demo import isolation
from nodegate.model.errors import Problem
from nodegate_dataplane.errors import KernelError

try:
    isolation.check_prerequisites()
except (Problem, KernelError) as error:
    sys.exit(f"nodegate: {error}")
isolation.run_isolated(sys.argv[1:])
