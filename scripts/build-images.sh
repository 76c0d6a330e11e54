#!/bin/sh
# build-images.sh DIR: builds the three images that a release publishes, each as a tarball in DIR.
set -eu
mkdir -p "$1"
out=$(realpath "$1")
cd "$(dirname "$0")/.."
scripts/build-image.sh agent nodegate "$out/nodegate.tar"
scripts/build-image.sh klipper nodegate-klipper "$out/nodegate-klipper.tar"
scripts/build-image.sh fast-path nodegate-fast-path "$out/nodegate-fast-path.tar"
