#!/bin/sh
# Fails unless REPOSITORY, in the environment, is an image's name with a registry and without a tag.
# Other scripts put it into YAML and into sed's commands, and rely on this.
set -eu
host='(localhost(:[0-9]+)?|[a-z0-9-]+((\.[a-z0-9-]+)+(:[0-9]+)?|:[0-9]+))'
component='[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*'
# With --null-data, a value of several lines is judged as a whole.
if ! printf '%s' "${REPOSITORY:-}" | LC_ALL=C grep --quiet --null-data -Ex "$host(/$component)+"; then
    echo "Set REPOSITORY to where the image is published, in lower case, such as registry.example.com/team/nodegate." >&2
    exit 1
fi
