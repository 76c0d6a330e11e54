"""Version 0.1.0 kept its state in 13 bits of the conntrack mark. They are cleared once, on taking over."""

import re

from nodegate_dataplane.netlink import conntrack
from nodegate_dataplane.netlink.conntrack import Flow
from nodegate_dataplane.nft import tables
from nodegate_dataplane.nft.writer import Writer

_ALL_BITS = 0x1FFF
_BALANCED = 0x1000  # Its rules chose the flow's backend.
_STAMP = 0x7FF  # The *stamp* says which version of its rules last allowed the flow.
_NONZERO_IN_EVERY_STAMP = 0x600
_NO_STAMP = -1  # It equals no flow's stamp.
_CHAIN_OF_OLD_VERSION = "judge_forward"
_STAMP_RULE = re.compile(r"ct mark & 0x000007ff == (0x[0-9a-f]+)")


class OldMarks:
    """Make it while the old rules are still in the kernel, so that no later flow is taken for an old one."""

    def __init__(self, last_stamp: int) -> None:
        self._last_stamp = last_stamp
        self._marked = {flow.identity() for flow in conntrack.everything() if _may_be_marked(flow)}

    @classmethod
    def find(cls, writer: Writer) -> OldMarks | None:
        """None unless the kernel holds the rules of version 0.1.0."""
        if not tables.has_chain(writer.reader, "inet", tables.MAIN, _CHAIN_OF_OLD_VERSION):
            return None
        stamp = _STAMP_RULE.search(writer.nft.run(f"list chain inet {tables.MAIN} forward"))
        return cls(int(stamp[1], 16) if stamp else _NO_STAMP)

    def was_balanced(self, flow: Flow) -> bool:
        return self._has_old_mark(flow) and bool(flow.mark & _BALANCED)

    def clear(self) -> None:
        conntrack.clear_mark_bits(filter(self._has_old_mark, conntrack.everything()), _ALL_BITS)

    def _has_old_mark(self, flow: Flow) -> bool:
        return flow.identity() in self._marked or flow.mark & _STAMP == self._last_stamp


def _may_be_marked(flow: Flow) -> bool:
    if flow.mark & _BALANCED:
        return True
    # Flows from the node to itself got no stamp.
    return bool(flow.mark & _NONZERO_IN_EVERY_STAMP) and flow.original.source != flow.reply.source
