"""MetalLB's objects, for tests."""


def metallb(kind, name, namespace="metallb-system", labels=None, **spec):
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return {
        "apiVersion": "metallb.io/v1beta1",
        "kind": kind,
        "metadata": {key: value for key, value in metadata.items() if value},
        "spec": spec,
    }


def pool(name="lan", *addresses, **spec):
    return metallb("IPAddressPool", name, addresses=list(addresses or ["192.0.2.0/28"]), **spec)


def layer2(name="l2", **spec):
    return metallb("L2Advertisement", name, **spec)


def bgp(name="bgp", **spec):
    return metallb("BGPAdvertisement", name, **spec)


def having(**labels):
    return {"matchLabels": labels}
