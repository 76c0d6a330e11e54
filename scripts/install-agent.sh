#!/bin/sh
# install-agent.sh SOURCE ROOT VENV: makes a venv that runs the agent in the folder SOURCE on the Python and
# libnftables that fetch-nft.sh unpacked into ROOT.
set -eu
source=$(realpath "$1")
root=$(realpath "$2")
venv=$(realpath -m "$3")
inputs=$(cat "$source/requirements/runtime.txt" "$source/pyproject.toml" | sha256sum)
[ "$(cat "$venv/.installed" 2>/dev/null)" != "$inputs" ] || exit 0
echo "Installing the agent into $3"
# The system's packages here are ROOT's, which hold pip and the nftables binding.
"$root/usr/bin/python3" -m venv --clear --without-pip --system-site-packages "$venv"
pip_install() {
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "$@"
}
pip_install -r "$source/requirements/runtime.txt"
pip_install --no-deps --editable "$source"
echo "$inputs" >"$venv/.installed"
