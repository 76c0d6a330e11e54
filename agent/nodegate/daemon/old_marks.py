"""Version 0.1.0 kept its state in 13 bits of the conntrack mark. They are cleared once, on taking over."""

import re

from nodegate_dataplane.netlink import conntrack
from nodegate_dataplane.netlink.conntrack import Flow
from nodegate_dataplane.nft import tables
from nodegate_dataplane.nft.writer import Writer

_ALL_BITS, _STAMP, _LAP, _BALANCED = 0x1FFF, 0x7FF, 0x600, 0x1000
_STAMP_RULE = re.compile(r"ct mark & 0x000007ff == (0x[0-9a-f]+)")


class OldMarks:
    """Make it while the old rules are still in the kernel, so that no later flow is taken for one of theirs."""

    def __init__(self, last_stamp: int) -> None:
        self._last_stamp = last_stamp
        self._marked = {flow.identity() for flow in conntrack.everything() if _may_be_marked(flow)}

    @classmethod
    def find(cls, writer: Writer) -> OldMarks | None:
        if not tables.has_chain(writer.reader, "inet", tables.MAIN, "judge_forward"):
            return None
        stamp = _STAMP_RULE.search(writer.nft.run(f"list chain inet {tables.MAIN} forward"))
        return cls(int(stamp[1], 16) if stamp else -1)

    def was_balanced(self, flow: Flow) -> bool:
        return self._is_theirs(flow) and bool(flow.mark & _BALANCED)

    def clear(self) -> None:
        conntrack.clear_mark_bits(filter(self._is_theirs, conntrack.everything()), _ALL_BITS)

    def _is_theirs(self, flow: Flow) -> bool:
        return flow.identity() in self._marked or flow.mark & _STAMP == self._last_stamp


def _may_be_marked(flow: Flow) -> bool:
    """Every stamp has a bit of its lap. Flows from the node to itself got no stamp."""
    return bool(flow.mark & _BALANCED or (flow.mark & _LAP and flow.original.source != flow.reply.source))
