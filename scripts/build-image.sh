#!/bin/sh
# build-image.sh TARGET NAME [TARBALL]: builds one target of the Dockerfile, with docker or else buildah.
# BASE names another base image, ARCH another architecture (amd64 or arm64), and BUILD_FLAGS go to the builder.
set -eu
cd "$(dirname "$0")/.."
target=$1 name=$2 tarball=${3:-}
tag="localhost/$name:$(scripts/version.sh)"
flags="--target $target --tag $tag ${BASE:+--build-arg BASE=$BASE} ${ARCH:+--platform linux/$ARCH} ${BUILD_FLAGS:-}"
# shellcheck disable=SC2086
if [ "${BUILDER:-docker}" = docker ] && docker info >/dev/null 2>&1; then
    docker build $flags .
    [ -z "$tarball" ] || docker save --output "$tarball" "$tag"
elif command -v buildah >/dev/null; then
    buildah bud --layers $flags .
    [ -z "$tarball" ] || { rm -f "$tarball" && buildah push "$tag" "docker-archive:$tarball:$tag"; }
else
    echo "Building an image needs docker or buildah." >&2
    exit 1
fi
echo "Built $tag"
