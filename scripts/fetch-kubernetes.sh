#!/bin/sh
# Puts the Kubernetes programs that the tests run into DIR/bin: from the folder that KUBERNETES_BIN names,
# else from conda-forge where micromamba is installed, else from Kubernetes' release downloads.
set -eu
version=1.34.3
programs="kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl"
target=$(realpath -m "$1")
[ ! -e "$target/.$version" ] || exit 0
rm -rf "$target"
if [ -n "${KUBERNETES_BIN:-}" ]; then
    mkdir -p "$target/bin"
    for program in $programs; do ln -s "$(realpath -e "$KUBERNETES_BIN/$program")" "$target/bin/$program"; done
elif command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$target" --override-channels --channel conda-forge \
        "kubernetes-server=$version" "kubernetes-node=$version" "kubernetes-client=$version"
else
    mkdir -p "$target/bin"
    for program in $programs; do
        url="https://dl.k8s.io/release/v$version/bin/linux/$(dpkg --print-architecture)/$program"
        curl -fsSL -o "$target/bin/$program" "$url"
        echo "$(curl -fsSL "$url.sha256")  $target/bin/$program" | sha256sum --check --quiet
        chmod +x "$target/bin/$program"
    done
fi
touch "$target/.$version"
