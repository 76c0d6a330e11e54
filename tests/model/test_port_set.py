"""Sets of ports behave as Python's own sets of the same ports do."""

import operator
import random

import pytest

from nodegate.model.objects import PROTOCOLS, Port
from nodegate.model.port_set import PortSet, PortSpan

NUMBERS = range(12)
PORTS = [Port(protocol, number) for protocol in PROTOCOLS for number in NUMBERS]


def random_ports(rng):
    return {port for port in PORTS if rng.random() < 0.6}


def port_set(ports):
    return PortSet.of(PortSpan(port.protocol, port.number, port.number) for port in ports)


@pytest.mark.parametrize("operation", [operator.or_, operator.and_, operator.sub])
def test_an_operation_gives_the_right_ports_in_their_one_form(operation):
    rng = random.Random(1)
    for _ in range(50):
        left, right = random_ports(rng), random_ports(rng)
        result, expected = operation(port_set(left), port_set(right)), operation(left, right)
        assert {port for port in PORTS if port in result} == expected
        assert result == port_set(expected)
