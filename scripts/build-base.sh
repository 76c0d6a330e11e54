#!/bin/sh
# build-base.sh PYTHON SUITE NAME [PACKAGE...]: makes the image NAME in buildah's storage, with that Python, that Debian
# release and those packages. ARCH names another architecture.
# Where micromamba is installed this needs no registry: it is made from Debian's packages and conda-forge's Python.
# Elsewhere it is the official Python image.
set -eu
python=$1 suite=$2 name=$3
shift 3
packages=$*
architecture=${ARCH:-$(dpkg --print-architecture)}
! buildah inspect --type image "$name" >/dev/null 2>&1 || exit 0
if command -v micromamba >/dev/null; then
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    # A user namespace cannot make device files. As in the official image, dpkg keeps no document but the licences.
    mmdebstrap --variant=apt --include="libsqlite3-0 $packages" --architectures="$architecture" \
        --skip=check/qemu,output/dev --aptopt='Acquire::Retries "3"' \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-include=/usr/share/doc/*/copyright' \
        "$suite" "$work/debian.tar"
    case $architecture in
        amd64) platform=linux-64 ;;
        arm64) platform=linux-aarch64 ;;
    esac
    # micromamba cannot find out the C library's version for another architecture. This is Debian 12's.
    CONDA_OVERRIDE_GLIBC=2.36 micromamba create --quiet --yes --platform "$platform" --prefix "$work/python" \
        --relocate-prefix /opt/python --always-copy --no-pyc --override-channels --channel conda-forge "python=$python" pip
    (cd "$work/python" && rm -rf conda-meta share/man share/doc share/terminfo man lib/*.a lib/libpython* \
        lib/*tcl* lib/*tk* lib/*sqlite* lib/*icu*)
    container=$(buildah from --arch "$architecture" scratch)
    buildah add --quiet "$container" "$work/debian.tar" /
    buildah add --quiet "$container" "$work/python" /opt/python
    buildah run --isolation chroot "$container" /usr/bin/ln -s /opt/python/bin/python3 /usr/local/bin/python3
else
    container=$(buildah from --arch "$architecture" "docker.io/library/python:$python-slim-$suite")
    buildah run --isolation chroot "$container" sh -c "apt-get update && apt-get install -y $packages"
fi
buildah config --arch "$architecture" --cmd sh --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
buildah commit --quiet --rm "$container" "$name"
