"""Seeded random labels and policies, over a small vocabulary so that things often match."""

from . import objects

KEYS, VALUES, NUMBERS = ("a", "b"), ("x", "y"), (80, 81, 90)


def labels(rng):
    return {key: rng.choice(VALUES) for key in KEYS if rng.random() < 0.75}


def named_ports(rng):
    chosen = {"name": "web", "containerPort": rng.choice(NUMBERS), "protocol": rng.choice(("TCP", "UDP"))}
    return [chosen] if rng.random() < 0.7 else []


def selector(rng):
    key, operator = rng.choice(KEYS), rng.choice(("In", "NotIn", "Exists", "DoesNotExist"))
    expression = {"key": key, "operator": operator}
    if operator in ("In", "NotIn"):
        expression["values"] = rng.sample(VALUES, rng.randint(1, 2))
    return rng.choice(({}, {"matchLabels": {key: rng.choice(VALUES)}}, {"matchExpressions": [expression]}))


def _peer(rng):
    blocks = (
        objects.block("10.42.0.0/16", f"10.42.{rng.randint(1, 2)}.0/24"),
        objects.block("0.0.0.0/0", "10.42.1.0/29"),
        objects.block("::/0", "fd42:0:0:2::/64"),
        objects.block("192.168.50.0/24"),
    )
    pods, namespaces = {"podSelector": selector(rng)}, {"namespaceSelector": selector(rng)}
    return rng.choice((pods, namespaces, pods | namespaces, rng.choice(blocks)))


def _port(rng):
    forms = ({}, {"port": rng.choice(NUMBERS)}, {"port": "web"}, {"port": 81, "endPort": rng.choice((85, 90))})
    return {"protocol": rng.choice(("TCP", "UDP"))} | rng.choice(forms)


def policy(rng, key):
    def rules(peers_field):
        return [
            {
                peers_field: [_peer(rng) for _ in range(rng.randint(0, 2))],
                "ports": [_port(rng) for _ in range(rng.randint(0, 2))],
            }
            for _ in range(rng.randint(0, 3))
        ]

    types = rng.choice(([], ["Ingress"], ["Egress"], ["Ingress", "Egress"]))
    return objects.policy(key, podSelector=selector(rng), policyTypes=types, ingress=rules("from"), egress=rules("to"))
