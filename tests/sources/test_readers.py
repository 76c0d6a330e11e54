"""A quick, seeded pass of the fuzz targets."""

import random

import pytest

from tests import fuzz

SPLICES = (b"", b"null", b"[]", b"{}", b"-1", b"\n")


@pytest.mark.parametrize("reader", fuzz.SEEDS, ids=lambda reader: reader.__name__)
def test_damaged_input_is_read_or_refused(reader):
    rng = random.Random(1)
    for _ in range(1500):
        data = bytearray(rng.choice(fuzz.SEEDS[reader]))
        for _ in range(rng.randint(1, 4)):
            start = rng.randrange(len(data) + 1)
            data[start : start + rng.randrange(12)] = rng.choice((rng.randbytes(2), *SPLICES))
        reader(bytes(data))
