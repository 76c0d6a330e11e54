#!/bin/sh
# Builds the images of the end-to-end tests into DIR. Where micromamba is installed this needs no registry: the base
# is made from Debian's packages and conda-forge's Python. Elsewhere it is the Dockerfile's own base.
set -eu
mkdir -p "$1"
out=$(realpath "$1")
cd "$(dirname "$0")/.."
printf '[storage]\ndriver = "overlay"\ngraphroot = "%s/storage"\nrunroot = "%s/run"\n' "$out" "$out" >"$out/storage.conf"
export CONTAINERS_STORAGE_CONF="$out/storage.conf"
buildah info >/dev/null 2>&1 || { rm -rf "$out/storage" "$out/run" && sed -i 's/"overlay"/"vfs"/' "$out/storage.conf"; }

# commit CONTAINER NAME COMMAND
commit() {
    buildah config --cmd "$3" --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$1"
    buildah commit --quiet --rm "$1" "localhost/$2"
}

# Each base has systemd, so that the unit's test can boot the same files.
python=$(sed -n 's/^ARG BASE=.*python:\([0-9.]*\)-.*/\1/p' Dockerfile)
for suite in trixie bookworm; do
    buildah inspect "localhost/base:$python-$suite" >/dev/null 2>&1 && continue
    if command -v micromamba >/dev/null; then
        mmdebstrap --variant=minbase --include=systemd --aptopt='Acquire::Retries "3"' "$suite" "$out/base.tar"
        micromamba create --quiet --yes --prefix "$out/python" --relocate-prefix /opt/python --always-copy --no-pyc \
            --override-channels --channel conda-forge "python=$python"
        (cd "$out/python" && rm -rf conda-meta share/man share/doc share/terminfo man lib/*.a lib/libpython* \
            lib/*tcl* lib/*tk* lib/*sqlite* lib/*icu*)
        container=$(buildah from scratch)
        buildah add --quiet "$container" "$out/base.tar" /
        buildah add --quiet "$container" "$out/python" /opt/python
        buildah run --isolation chroot "$container" /usr/bin/ln -s /opt/python/bin/python3 /usr/local/bin/python3
        rm -rf "$out/base.tar" "$out/python"
    else
        container=$(buildah from "docker.io/library/python:$python-slim-$suite")
        buildah run --isolation chroot "$container" sh -c 'apt-get update && apt-get install -y systemd'
    fi
    commit "$container" "base:$python-$suite" sh
done

if [ ! -e "$out/busybox.tar" ]; then
    mkdir -p "$out/busybox/bin" "$out/busybox/tmp"
    cp /bin/busybox "$out/busybox/bin/"
    for applet in $(/bin/busybox --list); do
        [ "$applet" = busybox ] || ln -sf busybox "$out/busybox/bin/$applet"
    done
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$out/busybox" /
    commit "$container" busybox:test "sleep 2147483647"
    buildah push --quiet localhost/busybox:test "docker-archive:$out/busybox.tar:localhost/busybox:test"
fi

# This machine's package index and trust store are lent to the build, and stay out of the image.
index=${PIP_INDEX_URL:-$(.venv/bin/pip config get global.index-url 2>/dev/null || echo https://pypi.org/simple)}
printf '[global]\nindex-url = %s\ncert = /run/host-ca.crt\ntimeout = 120\n' "$index" >"$out/pip.conf"
export BUILDER=buildah BASE=localhost/base:$python-trixie BUILD_FLAGS="--isolation chroot --pull-never
    -v $out/pip.conf:/etc/pip.conf:ro -v ${PIP_CERT:-/etc/ssl/certs/ca-certificates.crt}:/run/host-ca.crt:ro"
scripts/build-image.sh agent nodegate "$out/nodegate.tar"
scripts/build-image.sh fast-path nodegate-fast-path "$out/nodegate-fast-path.tar"
scripts/build-image.sh klipper nodegate-klipper
# Not for release: it stands for a Debian 12 host, which has nft 1.0.6, in the unit's test.
BASE=localhost/base:$python-bookworm scripts/build-image.sh agent nodegate-debian-12
