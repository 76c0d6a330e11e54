"""The unit, under a real systemd. A script inside the container tries it, and writes down what it saw."""

import json
import shutil
import subprocess

import pytest

from integration.lab.apiserver import ROOT
from integration.lab.cluster import Lab

from . import images
from .cgroups import ChildCgroup
from .machines import CONF

TRIAL = """
show() { systemctl show nodegate -p ActiveState -p NRestarts | sort | xargs; }
exec >/shared/seen 2>&1
nft --version | grep -o 'v[0-9]*[.][0-9]*'
nft 'add table inet f2b; add set inet f2b banned { type ipv4_addr; }'
timeout 120 systemctl start nodegate; show
for _ in $(seq 600); do /opt/nodegate/bin/nodegate status | grep -q ': ready' && break; sleep 0.2; done
grep -l nodegate-cni /var/lib/%s/*
touch /run/nodegate/kept; timeout 120 systemctl restart nodegate; ls /run/nodegate/kept
for _ in $(seq 300); do /opt/nodegate/bin/nodegate status | grep -q ^Holding && break; sleep 0.2; done
cat /proc/sys/net/ipv6/conf/eth0/proxy_ndp
systemctl kill --signal STOP nodegate
for _ in $(seq 600); do [ "$(show)" = "ActiveState=active NRestarts=1" ] && break; sleep 0.2; done; show
nft list ruleset | grep -o '^table inet nodegate {'
for _ in $(seq 300); do /opt/nodegate/bin/nodegate status | grep -q ': ready' && break; sleep 0.2; done
/opt/nodegate/bin/nodegate doctor | grep -Eo '^(plugin|RBAC) +ok +(chained)?' | xargs
systemctl --quiet disable --now nodegate; /var/lib/nodegate/nodegate-unchain; nft list tables
journalctl -u nodegate >/shared/journal
systemctl --force --force poweroff >/dev/null 2>&1
"""
_UNIT = "[Unit]\nAfter=basic.target\n[Service]\nExecStart=/bin/sh /shared/trial\n"


@pytest.fixture
def root(request):
    """A Debian of that release, with nodegate where the docs install it."""
    with images.root_of_host(request.param) as folder:
        shutil.copytree(images.unpacked("nodegate").root / "opt/nodegate", folder / "opt/nodegate", symlinks=True)
        yield folder


def install_unit_and_trial(root, lab, shared):
    units = root / "etc/systemd/system"
    for folder in (
        units / "nodegate.service.d",
        root / "etc/nodegate",
        root / "var/lib" / CONF,
        root / "var/lib/rancher/k3s/data/cni",
    ):
        folder.mkdir(parents=True)
    (root / "var/lib/rancher/k3s/data/cni/bridge").touch()  # The agent chains only beside the network's other plugins.
    shutil.copy(ROOT / "systemd/nodegate.service", units)
    shutil.copy(ROOT / "systemd/nodegate.env", root / "etc/default/nodegate")
    (units / "nodegate.service.d/quick.conf").write_text("[Service]\nWatchdogSec=15\nTimeoutAbortSec=2\nLimitCORE=0\n")
    (units / "trial.service").write_text(_UNIT)
    (root / "etc/hostname").write_text("n1\n")
    (root / "var/lib" / CONF / "10-flannel.conflist").write_text(
        json.dumps({"name": "n", "cniVersion": "1.0.0", "plugins": [{"type": "bridge"}]})
    )
    shutil.copy(lab.api.crt, root / "etc/nodegate/ca")
    (root / "etc/nodegate/kubeconfig").write_text(
        lab.flags[1].read_text().replace(str(lab.api.crt), "/etc/nodegate/ca")
    )
    (shared / "trial").write_text(TRIAL % CONF)


@pytest.mark.parametrize(("root", "nft_version"), [("trixie", "v1.1"), ("bookworm", "v1.0")], indirect=["root"])
def test_the_unit_keeps_its_state_is_restarted_by_its_watchdog_and_can_be_removed(tmp_path, root, nft_version):
    lab, cgroup = Lab(nodes=1, start=False), ChildCgroup()
    try:
        install_unit_and_trial(root, lab, tmp_path)
        lab.api.kubectl("wait", "--for=condition=Established", "crd", "--all")
        lab.pool("lan", "fd50::200")
        lab.service("web", 80, families=["IPv6"])
        flags = ("--register=no", "--keep-unit", "--capability=CAP_NET_ADMIN", "--console=passive", "--link-journal=no")
        boot = (
            *("env", "SYSTEMD_NSPAWN_API_VFS_WRITABLE=network"),  # As on a host. They are the lab node's own.
            "systemd-nspawn",
            "-b",
            "-D",
            root,
            "-M",
            "n1",
            f"--bind={tmp_path}:/shared",
            *flags,
            "systemd.unit=trial.service",
        )
        done = lab.n1.attempt(*cgroup.command(*boot), stdin=subprocess.DEVNULL, timeout=380)
        print(done, *(path.read_text() for path in tmp_path.iterdir()), sep="\n")
        assert (tmp_path / "seen").read_text().splitlines() == [
            nft_version,
            "ActiveState=active NRestarts=0",
            f"/var/lib/{CONF}/05-nodegate.conflist",
            "/run/nodegate/kept",
            "9780",
            "ActiveState=active NRestarts=1",
            "table inet nodegate {",
            "plugin ok chained RBAC ok",
            "nodegate is removed from this node.",
            "table inet flannel",
            "table inet f2b",
        ]
        lab.api.kubectl("delete", "-k", ROOT / "systemd")
        assert "nodegate" not in lab.api.kubectl("get", "secrets,serviceaccounts,clusterroles,crds", "-A", "-o", "name")
    finally:
        lab.close()
        cgroup.remove()
