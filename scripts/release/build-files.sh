#!/bin/sh
# build-files.sh DIST: puts a release's wheel, chart and manifests into DIST/files. They name the image at REPOSITORY.
set -eu
files=$(realpath -m "$1")/files
cd "$(dirname "$0")/../.."
scripts/release/check-repository.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf "$files"
mkdir -p "$files"

.venv/bin/python -m build --wheel --no-isolation --outdir "$files" . >/dev/null

# The chart is changed as text, so that `helm show values` keeps its comments.
cp -rL deploy "$work/deploy"
sed -i "s|^\(  repository:\) localhost/nodegate\$|\1 $REPOSITORY|" "$work/deploy/chart/values.yaml"
.tools/helm/bin/helm package "$work/deploy/chart" --destination "$files" >/dev/null

# render FOLDER FILE: one of deploy/'s kustomize folders as a single file.
render() {
    cat >"$work/kustomization.yaml" <<END
resources: [deploy/$1]
images: [{name: localhost/nodegate, newName: "$REPOSITORY"}]
END
    .tools/kubernetes/bin/kubectl kustomize "$work" >"$files/$2"
}
for layout in k3s standard; do
    render "$layout" "nodegate-$layout.yaml"
done
cp deploy/uninstall/job/patch.yaml "$files/nodegate-uninstall-patch.yaml"

cd "$files"
sha256sum -- * >"$work/SHA256SUMS"
mv "$work/SHA256SUMS" .
ls
