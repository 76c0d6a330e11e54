"""Turns a throwaway node into a machine with real containerd and kubelet, and k3s's CNI folders."""

import json
import shutil
import subprocess
from pathlib import Path

from integration.lab.apiserver import KUBERNETES, ROOT
from nodegate.demo.isolation import plugin_folder

from .cgroups import ChildCgroup

IMAGES = ROOT / ".tools/images"
CONF, BIN = "rancher/k3s/agent/etc/cni/net.d", "rancher/k3s/data/cni"
_CONTAINERD = f"""version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:test"
disable_apparmor = true
restrict_oom_score_adj = true
disable_hugetlb_controller = true
cni = {{ bin_dir = "/var/lib/{BIN}", conf_dir = "/var/lib/{CONF}" }}
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "protectKernelDefaults": True,
    "oomScoreAdj": 0,
    "failSwapOn": False,
    "resolvConf": "",
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "50Mi"},
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    "nodeStatusUpdateFrequency": "2s",
}


class Machine:
    def __init__(self, node, api, folder):
        self.node, self.folder, self._cgroup = node, folder, ChildCgroup()
        self.conf, self.bin = folder / "lib" / CONF, folder / "lib" / BIN
        self.lib = folder / "lib/nodegate"
        self.conf.mkdir(parents=True)
        shutil.copytree(
            plugin_folder(),
            self.bin,
            ignore=lambda _, names: set(names) - {"bridge", "host-local", "loopback", "portmap"},
        )
        self.write_conflist()
        (folder / "containerd.toml").write_text(_CONTAINERD)
        (folder / "kubelet.json").write_text(json.dumps(_KUBELET))
        (folder / "kubeconfig").write_text(
            api.admin.read_text().replace(str(api.crt), shutil.copy(api.crt, str(folder)))
        )
        for name in ("busybox", "nodegate", "nodegate-fast-path"):
            (folder / f"{name}.tar").symlink_to(IMAGES / f"{name}.tar")
        unshare = ("unshare", "--mount", "--pid", "--uts", "--ipc", "--fork", "--kill-child", "--mount-proc")
        boot = (Path(__file__).with_name("boot-node.sh"), folder, node.name, KUBERNETES / "kubelet")
        boot_command = ("sh", *boot, ",".join(node.addresses.values()), *self._cgroup.controllers)
        # Only process 1 joins the cgroup. Under cgroup v2, one that has a process left in it can enable no controller.
        command = (*unshare, *self._cgroup.command("unshare", "--cgroup", *boot_command))
        with open(folder / "boot.log", "w") as log:
            self.process = node.start(*command, stdout=log, stderr=subprocess.STDOUT)

    def write_conflist(self, *more):
        """As k3s does at each start."""
        ranges = [[{"subnet": cidr}] for cidr in self.node.pod_cidrs]
        ipam = {"type": "host-local", "ranges": ranges, "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]}
        bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "hairpinMode": True, "mtu": 1450, "ipam": ipam}
        config = {"name": "cbr0", "cniVersion": "1.0.0", "plugins": [bridge, *more]}
        (self.conf / "10-flannel.conflist").write_text(json.dumps(config))

    def run(self, *command):
        spaces = f"/proc/{self.process.pid}/ns"
        return self.node.run("nsenter", f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children", *command)

    def logs(self):
        return "\n".join(path.read_text(errors="replace")[-2500:] for path in sorted(self.folder.glob("*.log")))

    def close(self):
        self.process.kill()
        self.process.wait()
        self._cgroup.remove()
        shutil.rmtree(self.folder, ignore_errors=True)
