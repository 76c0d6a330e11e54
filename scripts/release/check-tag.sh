#!/bin/sh
# Fails unless TAG, in the environment, is `v` and the version.
set -eu
expected=v$("$(dirname "$0")/../version.sh")
if [ "${TAG:-}" != "$expected" ]; then
    echo "The tag must be $expected, as agent/nodegate/__init__.py says. Tag this commit so, or change the version." >&2
    exit 1
fi
