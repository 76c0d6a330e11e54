#!/bin/sh
# publish.sh DIST: pushes a release's images and chart from DIST to REPOSITORY. Each image is one name for both
# architectures. It logs in if REGISTRY_USER and REGISTRY_PASSWORD are set, and keeps no credentials afterwards.
set -eu
dist=$(realpath -e "$1")
cd "$(dirname "$0")/../.."
scripts/release/check-repository.sh
version=$(scripts/version.sh)
chart=$dist/files/nodegate-$version.tgz
architectures="amd64 arm64"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
helm=.tools/helm/bin/helm

refuse() {
    echo "Nothing was published: $1" >&2
    exit 1
}
own_buildah() { buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs "$@"; }

# Everything is checked before anything is pushed.
[ -e "$chart" ] || refuse "$chart is missing. Run: make release-files"
"$helm" show values "$chart" | grep -qxF "  repository: $REPOSITORY" ||
    refuse "the chart names another image. Run make release-files with this REPOSITORY."
for variant in "" -fast-path -klipper; do
    own_buildah manifest create "nodegate$variant" >/dev/null
    for architecture in $architectures; do
        tarball=$dist/images/$architecture/nodegate$variant.tar
        [ -e "$tarball" ] || refuse "$tarball is missing. Run make release-images on $architecture."
        tar -xOf "$tarball" manifest.json | grep -qF "\"localhost/nodegate$variant:$version\"" ||
            refuse "$tarball is not nodegate$variant $version."
        own_buildah manifest add "nodegate$variant" "docker-archive:$tarball" >/dev/null
        own_buildah manifest inspect "nodegate$variant" | grep -qF "\"architecture\": \"$architecture\"" ||
            refuse "$tarball is not for $architecture."
    done
done

if [ -n "${REGISTRY_PASSWORD:-}" ]; then
    export REGISTRY_AUTH_FILE="$work/buildah.json" HELM_REGISTRY_CONFIG="$work/helm.json"
    registry=${REPOSITORY%%/*}
    printf '%s' "$REGISTRY_PASSWORD" | own_buildah login --username "$REGISTRY_USER" --password-stdin "$registry"
    printf '%s' "$REGISTRY_PASSWORD" | "$helm" registry login --username "$REGISTRY_USER" --password-stdin "$registry"
fi
for variant in "" -fast-path -klipper; do
    own_buildah manifest push --quiet --all "nodegate$variant" "docker://$REPOSITORY$variant:$version"
    echo "Pushed: $REPOSITORY$variant:$version"
done
# The chart goes last, so that it never names an image that is not there.
"$helm" push "$chart" "oci://$REPOSITORY/charts"
