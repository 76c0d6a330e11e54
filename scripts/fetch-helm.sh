#!/bin/sh
# Puts helm into DIR/bin: from conda-forge where micromamba is installed, else from Helm's release downloads.
# HELM_VERSION chooses another release, such as one of Helm 3.
set -eu
version=${HELM_VERSION:-4.2.0}
target=$(realpath -m "$1")
[ ! -e "$target/.$version" ] || exit 0
rm -rf "$target"
if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$target" --override-channels --channel conda-forge \
        "kubernetes-helm=$version"
else
    mkdir -p "$target/bin"
    platform=linux-$(dpkg --print-architecture)
    url="https://get.helm.sh/helm-v$version-$platform.tar.gz"
    curl -fsSL -o "$target/helm.tar.gz" "$url"
    echo "$(curl -fsSL "$url.sha256")  $target/helm.tar.gz" | sha256sum --check --quiet
    tar -xzf "$target/helm.tar.gz" -C "$target/bin" --strip-components 1 "$platform/helm"
    rm "$target/helm.tar.gz"
fi
touch "$target/.$version"
