"""`make kernels` is run seldom, so this notices at once when a test that it names is renamed."""

import re
from pathlib import Path

from kernels import suite

CHECKOUT = Path(__file__).parents[2]


def test_every_test_of_every_row_exists():
    sources = "".join(path.read_text() for path in CHECKOUT.glob("integration/*/test_*.py"))
    defined = set(re.findall(r"^def (test_\w+)", sources, re.MULTILINE))
    for selections in suite.ROWS.values():
        for selection in selections:
            file, _, function = selection.partition("[")[0].partition("::")
            assert (CHECKOUT / file).is_file()
            assert not function or function in defined
