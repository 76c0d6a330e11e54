#!/bin/sh
# Builds the images of the end-to-end tests into DIR, with no registry: the base comes from Debian's packages.
set -eu
mkdir -p "$1"
out=$(realpath "$1")
cd "$(dirname "$0")/.."
printf '[storage]\ndriver = "overlay"\ngraphroot = "%s/storage"\nrunroot = "%s/run"\n' "$out" "$out" >"$out/storage.conf"
export CONTAINERS_STORAGE_CONF="$out/storage.conf"
buildah info >/dev/null 2>&1 || { rm -rf "$out/storage" "$out/run" && sed -i 's/"overlay"/"vfs"/' "$out/storage.conf"; }

# from_files NAME SOURCE COMMAND: an image that holds one folder or archive.
from_files() {
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$2" /
    buildah config --cmd "$3" --env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$container"
    buildah commit --quiet --rm "$container" "localhost/$1"
}

for suite in trixie bookworm; do
    buildah inspect "localhost/base:$suite" >/dev/null 2>&1 && continue
    # With systemd, so that the unit's test can boot the same files.
    mmdebstrap --variant=minbase --include=systemd --aptopt='Acquire::Retries "3"' "$suite" "$out/base.tar"
    from_files "base:$suite" "$out/base.tar" sh
    rm "$out/base.tar"
done

if [ ! -e "$out/busybox.tar" ]; then
    mkdir -p "$out/busybox/bin" "$out/busybox/tmp"
    cp /bin/busybox "$out/busybox/bin/"
    for each in $(/bin/busybox --list); do [ "$each" = busybox ] || ln -sf busybox "$out/busybox/bin/$each"; done
    from_files busybox:test "$out/busybox" "sleep 2147483647"
    buildah push --quiet localhost/busybox:test "docker-archive:$out/busybox.tar:localhost/busybox:test"
fi

# This machine's package index and trust store are lent to the build, and stay out of the image.
index=${PIP_INDEX_URL:-$(.venv/bin/pip config get global.index-url 2>/dev/null || echo https://pypi.org/simple)}
printf '[global]\nindex-url = %s\ncert = /run/host-ca.crt\ntimeout = 120\n' "$index" >"$out/pip.conf"
export BUILDER=buildah BASE=localhost/base:trixie BUILD_FLAGS="--isolation chroot --pull-never
    -v $out/pip.conf:/etc/pip.conf:ro -v ${PIP_CERT:-/etc/ssl/certs/ca-certificates.crt}:/run/host-ca.crt:ro"
scripts/build-image.sh agent nodegate "$out/nodegate.tar"
scripts/build-image.sh fast-path nodegate-fast-path "$out/nodegate-fast-path.tar"
scripts/build-image.sh klipper nodegate-klipper
# Not for release: it stands for a Debian 12 host, which has nft 1.0.6, in the unit's test.
BASE=localhost/base:bookworm scripts/build-image.sh agent nodegate-debian-12
