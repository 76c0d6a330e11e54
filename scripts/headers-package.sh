#!/bin/sh
# Names a kernel headers package for bcc. The fast path uses UAPI structs only, so any kernel's headers serve.
. /etc/os-release
if [ "$ID" = ubuntu ]; then echo linux-headers-generic; else echo "linux-headers-$(dpkg --print-architecture)"; fi
