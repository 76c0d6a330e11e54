#!/bin/sh
# Puts actionlint into DIR/bin: from conda-forge where micromamba is installed, else from its release downloads.
set -eu
version=1.7.12
target=$(realpath -m "$1")
[ ! -e "$target/.$version" ] || exit 0
rm -rf "$target"
if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$target" --override-channels --channel conda-forge "actionlint=$version"
else
    mkdir -p "$target/bin"
    cd "$target"
    url=https://github.com/rhysd/actionlint/releases/download/v$version
    archive=actionlint_${version}_linux_$(dpkg --print-architecture).tar.gz
    curl -fsSL -O "$url/$archive"
    curl -fsSL "$url/actionlint_${version}_checksums.txt" | grep -F " $archive" | sha256sum --check --quiet
    tar -xzf "$archive" -C bin actionlint
    rm "$archive"
fi
touch "$target/.$version"
