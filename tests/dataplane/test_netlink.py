import asyncio
import errno
import socket
import struct
import subprocess
import sys

import pyroute2
import pytest

from nodegate_dataplane import netlink
from nodegate_dataplane.netlink import attribute, conntrack, links, nested, pyroute


def test_an_attribute_is_padded_but_its_length_is_not():
    assert attribute(3, b"hello") == struct.pack("=HH", 9, 3) + b"hello\0\0\0"


def test_nested_attributes_are_read_without_their_flag_and_padding():
    outer = netlink.attributes(attribute(1, b"a") + nested(2, netlink.text(7, "veth"), attribute(8, b"")))
    assert outer[1] == b"a"
    assert netlink.attributes(outer[2]) == {7: b"veth\0", 8: b""}


def test_a_datagram_holds_several_messages():
    datagram = netlink.message(16, 0, b"odd") + b"\0" + netlink.message(20, 0, b"even")
    assert list(netlink.messages(datagram)) == [(16, b"odd"), (20, b"even")]


@pytest.mark.parametrize("tail", [b"\1\2", bytes(32)], ids=["cut short", "length zero"])
def test_reading_stops_at_a_broken_header(tail):
    assert list(netlink.attribute_list(attribute(1, b"good") + tail)) == [(1, b"good")]
    assert list(netlink.messages(netlink.message(16, 0, b"good") + tail)) == [(16, b"good")]


@pytest.mark.parametrize(("values", "is_off"), [((b"\1", b"\1"), False), ((b"\1", b"\0"), True), ((), False)])
def test_a_bridge_has_netfilter_off_if_it_has_the_options_and_either_is_off(values, is_off):
    names = (links.IFLA_BR_NF_CALL_IPTABLES, links.IFLA_BR_NF_CALL_IP6TABLES)
    options = b"".join(attribute(name, value) for name, value in zip(names, values, strict=False))
    body = (
        links.IFINFOMSG.pack(0, 1, 7, links.IFF_LOWER_UP, 0)
        + netlink.text(links.IFLA_IFNAME, "cni0")
        + attribute(links.IFLA_ADDRESS, bytes.fromhex("020000000001"))
        + nested(
            links.IFLA_LINKINFO, netlink.text(links.IFLA_INFO_KIND, "bridge"), nested(links.IFLA_INFO_DATA, options)
        )
    )
    assert links.parse_link(body) == links.Link(7, "cni0", "bridge", "02:00:00:00:00:01", 0, True, is_off, True)


@pytest.mark.parametrize(("metric", "is_ours"), [(9780, True), (100, False)])
def test_an_address_is_the_local_end_and_ours_by_its_metric(metric, is_ours):
    body = (
        links.IFADDRMSG.pack(socket.AF_INET, 32, 0, 0, 7)
        + attribute(links.IFA_ADDRESS, socket.inet_aton("10.0.0.2"))
        + attribute(links.IFA_LOCAL, socket.inet_aton("10.0.0.1"))
        + netlink.native_u32(links.IFA_RT_PRIORITY, metric)
    )
    assert links.parse_address(body) == links.Address(7, "10.0.0.1", 32, is_ours)


def udp_tuple(source, source_port, destination, destination_port):
    addresses = attribute(1, socket.inet_aton(source)) + attribute(2, socket.inet_aton(destination))
    ports = attribute(2, source_port.to_bytes(2)) + attribute(3, destination_port.to_bytes(2))
    return nested(conntrack.CTA_TUPLE_IP, addresses) + nested(conntrack.CTA_TUPLE_PROTO, attribute(1, b"\x11"), ports)


def test_a_translated_flow_shows_its_real_ends():
    fields = {
        conntrack.CTA_TUPLE_ORIG: udp_tuple("10.0.0.1", 4000, "192.0.2.1", 53),
        conntrack.CTA_TUPLE_REPLY: udp_tuple("10.0.0.2", 5353, "10.0.0.1", 4000),
        conntrack.CTA_LABELS: (1 << 9).to_bytes(16, "little"),
    }
    flow = conntrack.Flow(socket.AF_INET, fields)
    assert flow.original == ("10.0.0.1", "192.0.2.1", 4000, 53)
    assert conntrack.control_connection(flow) == ("10.0.0.1", "10.0.0.2", 17, 5353)
    assert flow.has_label(9) and not flow.has_label(8)


def test_pyroute2_may_run_its_loop_under_a_coroutine_and_its_refusal_is_an_oserror(monkeypatch):
    async def refuse():
        raise pyroute2.NetlinkError(errno.ENODEV)

    async def add_bridge():
        pyroute.add_guarded_bridge("bridge", "port", vxlan_id=1, udp_port=1, over_ipv6=False)

    monkeypatch.setattr(pyroute2, "IPRoute", lambda: asyncio.run(refuse()))
    with pytest.raises(OSError) as raised:
        asyncio.run(add_bridge())
    assert raised.value.errno == errno.ENODEV


def test_importing_the_agent_does_not_import_pyroute2():
    program = "import sys, nodegate.daemon.agent, nodegate.cni.removal; assert 'pyroute2' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
