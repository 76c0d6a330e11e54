#!/bin/sh
# export-release.sh COMMIT DIR: puts the files of an earlier commit of this repository into DIR.
set -eu
commit=$1
target=$(realpath -m "$2")
cd "$(dirname "$0")/.."
[ ! -e "$target/.$commit" ] || exit 0
# The tests run as root, often in a checkout that belongs to someone else.
own_git() { git -c safe.directory="$PWD" "$@"; }
if ! own_git cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "The upgrade test needs commit $commit, which this checkout lacks." >&2
    echo "Use a full git clone; in a shallow one, run: git fetch --unshallow" >&2
    exit 1
fi
rm -rf "$target"
mkdir -p "$target"
own_git archive "$commit" | tar -x --no-same-owner -C "$target"
touch "$target/.$commit"
