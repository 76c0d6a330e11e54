#!/bin/sh
# Installs the wheel, and a git URL, each into a plain venv outside the checkout, and runs the demo from there.
set -eu
cd "$(dirname "$0")/.."
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/source"
tar -c --exclude=__pycache__ pyproject.toml README.md agent dataplane bpf examples | tar -x --no-same-owner -C "$work/source"
cd "$work/source"
git init -q && git add -A && git -c user.name=check -c user.email=check@localhost commit -qm check
"$checkout/.venv/bin/python" -m build --wheel --no-isolation --outdir "$work" . >/dev/null
cd "$work"
for package in "$work"/*.whl "git+file://$work/source"; do
    "$checkout/.venv/bin/python" -m venv --clear venv
    venv/bin/pip install --quiet --disable-pip-version-check --no-compile -c "$checkout/requirements/runtime.txt" "$package"
    venv/bin/nodegate demo
done
