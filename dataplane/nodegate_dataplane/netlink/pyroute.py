"""Every request that goes through pyroute2. A refusal raises OSError, as it does with our own client.

pyroute2 costs 9 MiB and 0.12 s to import, so each function imports it only when called.
"""

import functools
import importlib
import os
from collections.abc import Callable


def preload() -> None:
    """Pay for the import now, where the first request will be urgent."""
    importlib.import_module("pyroute2")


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
def replace_address(interface: int, address: str, *, metric: int, deprecated: bool) -> None:
    """Add a single address that is usable at once and brings no route with it."""
    from pyroute2 import IPRoute
    from pyroute2.netlink.rtnl.ifaddrmsg import IFA_F_NODAD, IFA_F_NOPREFIXROUTE

    options = {"flags": IFA_F_NODAD | IFA_F_NOPREFIXROUTE, "rt_priority": metric}
    if deprecated:
        options["preferred_lft"] = 0
    with IPRoute() as rtnetlink:
        rtnetlink.addr("replace", index=interface, address=address, **options)


@_in_own_thread
def replace_blackhole_route(family: int, cidr: str, *, table: int, protocol: int) -> None:
    from pyroute2 import IPRoute

    with IPRoute() as rtnetlink:
        rtnetlink.route("replace", family=family, dst=cidr, type="blackhole", table=table, proto=protocol)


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
