#!/bin/sh
# e2e-images.sh DIR: builds the images of the end-to-end tests into DIR, with a buildah storage of their own there.
# With ARCH, it builds only nodegate's images, for that architecture. IMAGE_PYTHON names another version of Python.
set -eu
mkdir -p "$1"
out=$(realpath "$1")
cd "$(dirname "$0")/.."
printf '[storage]\ndriver = "overlay"\ngraphroot = "%s/storage"\nrunroot = "%s/run"\n' "$out" "$out" >"$out/storage.conf"
# Another architecture is built in a user namespace, where overlayfs needs this option to remove a folder.
[ -z "${ARCH:-}" ] || printf '[storage.options.overlay]\nmountopt = "userxattr"\n' >>"$out/storage.conf"
export CONTAINERS_STORAGE_CONF="$out/storage.conf"
buildah info >/dev/null 2>&1 || { rm -rf "$out/storage" "$out/run" && sed -i 's/"overlay"/"vfs"/' "$out/storage.conf"; }

# This machine's package index and trust store are lent to the build, and stay out of the image.
index=${PIP_INDEX_URL:-$(.venv/bin/pip config get global.index-url 2>/dev/null || echo https://pypi.org/simple)}
printf '[global]\nindex-url = %s\ncert = /run/host-ca.crt\ntimeout = 120\n' "$index" >"$out/pip.conf"
export BUILDER=buildah BUILD_FLAGS="--isolation chroot --pull-never
    -v $out/pip.conf:/etc/pip.conf:ro -v ${PIP_CERT:-/etc/ssl/certs/ca-certificates.crt}:/run/host-ca.crt:ro"
python=${IMAGE_PYTHON:-$(sed -n 's/^ARG BASE=.*python:\([0-9.]*\)-.*/\1/p' Dockerfile)}

# build_host SUITE: a whole Debian, which the unit's test boots. It stays set as the BASE of later builds.
build_host() {
    export BASE="localhost/base:$python-$1"
    scripts/build-base.sh "$python" "$1" "$BASE" systemd
    scripts/build-image.sh debian "host-$1"
}

build_busybox() {
    [ ! -e "$out/busybox.tar" ] || return 0
    mkdir -p "$out/busybox/bin" "$out/busybox/tmp"
    cp /bin/busybox "$out/busybox/bin/"
    for applet in $(/bin/busybox --list); do
        [ "$applet" = busybox ] || ln -sf busybox "$out/busybox/bin/$applet"
    done
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$out/busybox" /
    buildah config --cmd "sleep 2147483647" --env PATH=/bin "$container"
    buildah commit --quiet --rm "$container" localhost/busybox:test
    buildah push --quiet localhost/busybox:test "docker-archive:$out/busybox.tar:localhost/busybox:test"
}

if [ -n "${ARCH:-}" ]; then
    export BASE="localhost/base:$python-trixie"
    scripts/build-base.sh "$python" trixie "$BASE"
    exec scripts/build-images.sh "$out"
fi
build_host trixie
# A build mostly uses one core, so two run side by side.
(build_busybox; build_host bookworm) &
others=$!
trap wait EXIT
scripts/build-images.sh "$out"
wait "$others"
