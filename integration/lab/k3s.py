"""What k3s does to a node and to its Node, as far as nodegate can tell. k3s itself does not run in the lab."""

import json
import re
import shutil
import signal


def start_server(lab, node, *flags):
    """k3s writes its command line into an annotation of its Node."""
    lab.api.patch(node.object, {"metadata": {"annotations": {"k3s.io/node-args": json.dumps(["server", *flags])}}})
    lab.settle()


def killall(node):
    """As k3s-killall.sh: kill every container, and delete the pod network and what the CNI plugins have stored."""
    node.agent.stop(signal.SIGKILL)
    for link in json.loads(node.run("ip", "-json", "link")):
        if link.get("master") == "cni0":
            node.ip(f"link delete {link['ifname']}")
    node.attempt("ip", "link", "delete", "cni0")
    shutil.rmtree(node.folder / "ipam", ignore_errors=True)


def strip_iptables(node, flavour):
    """The last step of k3s-killall.sh."""
    lines = node.run(f"iptables-{flavour}-save").splitlines(keepends=True)
    kept = [line for line in lines if not re.search("KUBE-|CNI-|(?i:flannel)", line)]
    node.run(f"iptables-{flavour}-restore", input="".join(kept))
