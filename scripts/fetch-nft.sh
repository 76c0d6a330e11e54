#!/bin/sh
# fetch-nft.sh SUITE DIR: unpacks one Debian release's nft, libnftables and Python into DIR.
# DIR/usr/sbin/nft and DIR/usr/bin/python3 then run on any host, with that release's libraries.
set -eu
suite=$1
root=$(realpath -m "$2")
[ ! -e "$root/.unpacked" ] || exit 0
echo "Unpacking nft from Debian $suite"
rm -rf "$root"
mkdir -p "$root"
mmdebstrap --quiet --variant=extract --include=nftables,python3-nftables \
    --aptopt='Acquire::Retries "3"' "$suite" "$root"

loader=$(find "$root" -type f -name 'ld-linux*.so.*')
libraries=$(dirname "$loader"):$(dirname "$(find "$root" -name libnftables.so.1)")
for program in "$root/usr/sbin/nft" "$(realpath "$root/usr/bin/python3")"; do
    # RPATH, unlike RUNPATH, also holds for the libraries' own dependencies and for what ctypes loads.
    patchelf --set-interpreter "$loader" "$program"
    patchelf --force-rpath --set-rpath "$libraries" "$program"
done
touch "$root/.unpacked"
