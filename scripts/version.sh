#!/bin/sh
# Prints nodegate's version, from the one place where it stands.
set -eu
sed -n 's/^__version__ = "\(.*\)"/\1/p' "$(dirname "$0")/../agent/nodegate/__init__.py"
