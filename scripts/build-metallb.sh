#!/bin/sh
# Builds MetalLB's controller and speaker into the folder $1, with its CRDs. It needs Go.
set -eu
version=v0.16.2
[ -x "$1/speaker" ] && exit
mkdir -p "$1"
target=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
go mod download "go.universe.tf/metallb@$version"
# The module has replace directives, which `go install` refuses, so it is built from a copy.
cp -r --no-preserve=mode "$(go env GOMODCACHE)/go.universe.tf/metallb@$version/." .
cp -rT config/crd/bases "$target/crds"
go build -o "$target/" ./controller ./speaker
