"""Every request that goes through pyroute2. A refusal raises OSError, as it does with our own client.

pyroute2 costs 9 MiB and 0.12 s to import, so each function imports it only when called.
"""

import functools
import os
import socket
from collections.abc import Callable


def _in_own_thread[**Arguments, Result](request: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let a coroutine call `request`, and block until it is done.

    pyroute2's blocking API runs an event loop, which cannot be done in a thread that already runs one.
    The thread is new for each call, so it is in the caller's network namespace.
    """

    @functools.wraps(request)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        from concurrent.futures import ThreadPoolExecutor

        from pyroute2 import NetlinkError

        with ThreadPoolExecutor(max_workers=1, thread_name_prefix="pyroute2") as thread:
            try:
                return thread.submit(request, *args, **kwargs).result()
            except NetlinkError as error:
                raise OSError(error.code, os.strerror(error.code)) from error

    return call


@_in_own_thread
def add_guarded_bridge(bridge_name: str, port_name: str, *, vxlan_id: int, udp_port: int, over_ipv6: bool) -> None:
    """Add a bridge whose only port is a VXLAN interface with no remote end, and with BPDU guard on."""
    from pyroute2 import IPRoute

    family = {"vxlan_local6": "::"} if over_ipv6 else {}
    with IPRoute() as rtnetlink:
        rtnetlink.link("add", ifname=bridge_name, kind="bridge")
        rtnetlink.link(
            "add", ifname=port_name, kind="vxlan", vxlan_id=vxlan_id, vxlan_port=udp_port, vxlan_learning=0, **family
        )
        bridge, port = socket.if_nametoindex(bridge_name), socket.if_nametoindex(port_name)
        rtnetlink.link("set", index=port, master=bridge, state="up")
        rtnetlink.brport("set", index=port, guard=1)
        rtnetlink.link("set", index=bridge, state="up")
        # The guard needs spanning tree. It comes last, or the port would wait 30 s before it gave the bridge a carrier.
        rtnetlink.link("set", index=bridge, kind="bridge", br_stp_state=1)


@_in_own_thread
def ipset_names() -> set[str]:
    from pyroute2 import IPSet

    with IPSet() as ipsets:
        return {message.get_attr("IPSET_ATTR_SETNAME") for message in ipsets.list()}


@_in_own_thread
def destroy_ipset(name: str) -> None:
    from pyroute2 import IPSet

    with IPSet() as ipsets:
        ipsets.destroy(name)
