"""The flags of k3s's servers, as their Nodes record them."""

import json

import pytest

from nodegate.model import k3s

FLAG = "--disable-network-policy"


def server(*arguments):
    return k3s.read_server(json.dumps(["server", *arguments]))


@pytest.mark.parametrize(
    ("arguments", "is_set"),
    [
        ([FLAG], True),
        ([FLAG, "true"], True),
        ([f"{FLAG}=true"], True),
        ([FLAG[1:], "--x"], True),
        ([], False),
        ([FLAG, "false"], False),
        ([f"{FLAG}=false"], False),
        ([FLAG, FLAG, "false"], False),
    ],
)
def test_a_switch_is_read_in_each_form(arguments, is_set):
    assert server(*arguments).disables_network_policy == is_set


def test_disabled_components_add_up():
    assert server("--disable", "servicelb", "--disable=traefik").disables_servicelb
    assert server("--disable=traefik, servicelb").disables_servicelb
    assert not server("--disable", "traefik", "--node-name", "servicelb").disables_servicelb


@pytest.mark.parametrize(("text", "port"), [("7443", 7443), ("99999", 6443), ("1; drop", 6443), ("9" * 5000, 6443)])
def test_the_api_port(text, port):
    assert server("--https-listen-port", text).api_port == port


@pytest.mark.parametrize("annotation", ["", "[]", "{", '["agent", "--disable-network-policy"]'])
def test_other_nodes_are_no_servers(annotation):
    assert k3s.read_server(annotation) is None
