#!/bin/sh
# install-agent.sh SOURCE PYTHON ROOT VENV: makes a venv that runs the agent in the folder SOURCE, on the
# interpreter PYTHON, with the libnftables that fetch-nft.sh unpacked into ROOT.
set -eu
source=$(realpath "$1")
python=$("$2" -c 'import os, sys; print(os.path.realpath(sys.executable))')
root=$(realpath "$3")
venv=$(realpath -m "$4")
inputs=$({ echo "$python"; cat "$source/requirements/runtime.txt" "$source/pyproject.toml"; } | sha256sum)
[ "$(cat "$venv/.installed" 2>/dev/null)" != "$inputs" ] || exit 0
echo "Installing the agent into $4"
"$python" -m venv --clear --copies --without-pip "$venv"
pip_install() {
    "$(dirname "$0")/../.venv/bin/pip" --python "$venv/bin/python" \
        install --quiet --disable-pip-version-check --no-compile "$@"
}

# ROOT's libnftables needs ROOT's C library, so the venv's copy of the interpreter gets ROOT's loader.
loader=$(patchelf --print-interpreter "$root/usr/sbin/nft")
libraries=$(patchelf --print-rpath "$root/usr/sbin/nft"):$(dirname "$python")/../lib
for copy in $(find "$venv/bin" -type f -name 'python*'); do
    patchelf --set-interpreter "$loader" "$copy"
    patchelf --force-rpath --set-rpath "$libraries" "$copy"
done
ln -s "$root/usr/lib/python3/dist-packages/nftables" "$venv"/lib/python*/site-packages/

pip_install -r "$source/requirements/runtime.txt"
pip_install --no-deps --editable "$source"
echo "$inputs" >"$venv/.installed"
