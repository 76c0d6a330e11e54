#!/bin/sh
# build-image.sh TARGET NAME [TARBALL]: builds one target of the Dockerfile, with docker or else buildah.
# BASE names another base image, and BUILD_FLAGS go to the builder.
set -eu
cd "$(dirname "$0")/.."
tag="localhost/$2:$(sed -n 's/^__version__ = "\(.*\)"/\1/p' agent/nodegate/__init__.py)"
flags="--target $1 --tag $tag ${BASE:+--build-arg BASE=$BASE} ${BUILD_FLAGS:-}"
# shellcheck disable=SC2086
if [ "${BUILDER:-docker}" = docker ] && docker info >/dev/null 2>&1; then
    docker build $flags .
    [ -z "${3:-}" ] || docker save --output "$3" "$tag"
elif command -v buildah >/dev/null; then
    buildah bud --layers $flags .
    [ -z "${3:-}" ] || { rm -f "$3" && buildah push "$tag" "docker-archive:$3:$tag"; }
else
    echo "Building an image needs docker or buildah." >&2
    exit 1
fi
echo "Built $tag"
