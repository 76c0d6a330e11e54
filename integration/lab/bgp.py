"""Real BIRD, as the nodes' router and on the nodes."""

import contextlib

from .apiserver import ROOT

ROUTER_AS, NODE_AS = 64500, 64501  # As in examples/bird.conf.


@contextlib.contextmanager
def _bird(lab, netns, name, configuration):
    path = lab.network.folder / f"bird-{name}"
    path.write_text(configuration)
    process = netns.start("bird", "-f", "-c", path, "-s", f"{path}.ctl")
    try:
        yield
    finally:
        process.terminate()
        process.wait()


def router(lab):
    """The lab's client takes every node's routes, and spreads its flows over the nodes that announce an address."""
    peers = "".join(
        f"protocol bgp {{ local as {ROUTER_AS}; neighbor {address} as {NODE_AS}; passive;"
        f" ipv{version} {{ import all; export none; }}; }}\n"
        for node in lab.nodes
        for version, address in node.addresses.items()
    )
    kernels = "".join(f"protocol kernel {{ merge paths; ipv{version} {{ export all; }}; }}\n" for version in (4, 6))
    return _bird(lab, lab.client, "router", f"router id 1.1.1.1; protocol device {{}}\n{kernels}{peers}")


def on_node(lab, node):
    """With examples/bird.conf."""
    example = (ROOT / "examples/bird.conf").read_text()
    example = example.replace("192.0.2.1", lab.client.addresses[4]).replace("2001:db8:ffff::1", lab.client.addresses[6])
    return _bird(lab, node, node.name, f"router id {node.addresses[4]};\n{example}")


def next_hops(lab, address):
    """The nodes through which the router reaches this IPv4 address."""
    routes = lab.client.run("ip", "route", "show", address)
    return [node for node in lab.nodes if f"via {node.addresses[4]} " in routes]
