"""Our entry in the runtime's network configuration."""

import json

import pytest

from nodegate.cni import chaining


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    plugins = tmp_path_factory.mktemp("bin")
    for name in ("bandwidth", "bridge", "flannel", "portmap"):
        (plugins / name).symlink_to("/absent/cni")
    return lambda folder: chaining.chain(folder, plugins, "/run/x")


def write(path, *types, **more):
    path.write_text(
        json.dumps({"name": "net", "cniVersion": "1.0.0", "plugins": [{"type": name} for name in types]} | more)
    )


def types(path):
    return [plugin["type"] for plugin in json.loads(path.read_text())["plugins"]]


def test_flannels_file_is_shadowed_and_the_shadow_follows_it(tmp_path, chain):
    original, shadow = tmp_path / "10-flannel.conflist", tmp_path / chaining.SHADOW
    write(original, "flannel", "portmap")
    assert chain(tmp_path) and not chain(tmp_path)
    assert chaining.check(tmp_path) == shadow and types(original) == ["flannel", "portmap"]
    meshed = json.loads(shadow.read_text())
    shadow.write_text(json.dumps(meshed | {"plugins": [*meshed["plugins"], {"type": "istio-cni"}]}))
    write(original, "flannel", "bandwidth")
    chain(tmp_path)
    assert types(shadow) == ["flannel", "bandwidth", "nodegate-cni", "istio-cni"]
    for change, stays in ((lambda: original.write_text("{"), True), (original.unlink, False)):
        change()
        with pytest.raises(chaining.NotChained):
            chain(tmp_path)
        assert shadow.exists() == stays


def test_another_list_is_edited_in_place_and_restored(tmp_path, chain):
    path = tmp_path / "10-other.conflist"
    write(path, "bridge", extra={"kept": 1})
    before = json.loads(path.read_text())
    chain(tmp_path)
    assert types(path) == ["bridge", "nodegate-cni"] and list(tmp_path.iterdir()) == [path]
    chaining.unchain(tmp_path)
    assert json.loads(path.read_text()) == before


def test_a_lone_plugin_gets_a_list(tmp_path, chain):
    (tmp_path / "10-bridge.conf").write_text('{"name": "n", "cniVersion": "0.4.0", "type": "bridge"}')
    chain(tmp_path)
    assert types(chaining.check(tmp_path)) == ["bridge", "nodegate-cni"]


def test_multus_is_never_copied(tmp_path, chain):
    default = tmp_path / "10-flannel.conflist"
    write(default, "flannel")
    multus = tmp_path / "00-multus.conf"
    multus.write_text(json.dumps({"type": "multus", "delegates": [json.loads(default.read_text())]}))
    chain(tmp_path)
    assert types(tmp_path / chaining.SHADOW) == ["flannel", "nodegate-cni"]
    with pytest.raises(chaining.NotChained, match="00-multus"):
        chaining.check(tmp_path)
    multus.write_text('{"type": "multus-shim", "clusterNetwork": "/host/etc/cni/net.d/10-flannel.conflist"}')
    chain(tmp_path)
    assert chaining.check(tmp_path) == default and not (tmp_path / chaining.SHADOW).exists()


def test_a_version_that_cannot_chain_is_left_alone(tmp_path, chain):
    path = tmp_path / "10-old.conflist"
    write(path, "bridge", cniVersion="0.2.0")
    with pytest.raises(chaining.NotChained, match="cniVersion"):
        chain(tmp_path)
    assert types(path) == ["bridge"]


@pytest.mark.parametrize("name", ["10-flannel.conflist", "10-other.conflist"])
def test_a_plugin_that_is_not_beside_ours_ends_the_chaining(tmp_path, chain, name):
    write(tmp_path / name, "flannel")
    chain(tmp_path)
    config = json.loads((tmp_path / name).read_text())
    (tmp_path / name).write_text(json.dumps(config | {"plugins": [*config["plugins"], {"type": "elsewhere"}]}))
    with pytest.raises(chaining.WrongBinDir, match="lacks elsewhere"):
        chain(tmp_path)
    assert [types(path) for path in tmp_path.iterdir()] == [["flannel", "elsewhere"]]
