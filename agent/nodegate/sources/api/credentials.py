"""Reads a kubeconfig, or a pod's service account, and prints what it takes to connect.

It runs as a child process, so that the agent does not keep the client library in memory.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace


def load(kubeconfig: str) -> dict[str, object]:
    from kubernetes import config

    found = SimpleNamespace(api_key={}, ssl_ca_cert="", cert_file="", key_file="", verify_ssl=True)
    if kubeconfig:
        config.load_kube_config(kubeconfig, client_configuration=found, persist_config=False)
    else:
        config.load_incluster_config(found)
    authority, *identity = (
        Path(each).read_text() if each else "" for each in (found.ssl_ca_cert, found.cert_file, found.key_file)
    )
    return {
        "server": found.host,
        "authority": authority,
        "identity": "\n".join(filter(None, identity)),
        "authorization": next(iter(found.api_key.values()), "").strip(),
        "verify": found.verify_ssl,
        "server_name": getattr(found, "tls_server_name", None),
        "proxy": getattr(found, "proxy", None),
    }


if __name__ == "__main__":
    try:
        print(json.dumps(load(sys.argv[1])))
    except Exception as error:  # The library raises whatever a malformed file leads it to.
        sys.exit(" ".join(str(error).split()))
