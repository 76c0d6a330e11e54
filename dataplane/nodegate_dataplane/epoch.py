"""The stamp that lets an established flow pass without being judged again.

A flow keeps, in its conntrack mark, the epoch in which it was last allowed. Epochs run through three laps, each a
value of the top two bits, so that one kernel-side filter finds a lap's old stamps before they come round again.
"""

MASK = 0x7FF
LAP_MASK = 0x600
FIRST = 0x200


def following(epoch: int) -> int:
    return epoch + 1 if epoch < MASK else FIRST


def lap(epoch: int) -> int:
    return epoch & LAP_MASK


def next_lap(epoch: int) -> int:
    return lap(following(epoch | (FIRST - 1)))
