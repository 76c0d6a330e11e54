#!/bin/busybox sh
# Process 1 of an emulated machine. It mounts a root whose changes stay in memory, and runs /command there.
# /settings gives these paths on the machine outside: root, kernel and checkout.
set -e
/bin/busybox --install -s /bin
. /settings
for module in /modules/*.ko; do insmod "$module"; done

mkdir /outside /changes /new
mount -t 9p -o trans=virtio,version=9p2000.L,cache=loose,msize=512000,ro outside /outside
mount -t tmpfs tmpfs /changes
mkdir /changes/upper /changes/work
mount -t overlay -o "lowerdir=/outside$root,upperdir=/changes/upper,workdir=/changes/work" overlay /new

share() {
    mkdir -p "/new$2"
    mount --bind "/outside$1" "/new$2"
}
share "$(realpath "/outside$kernel/lib/modules" | sed 's,^/outside,,')" /usr/lib/modules
if [ "$root" != / ]; then
    share "$checkout" "$checkout"
    share "$kernel/usr/src" /usr/src
fi
mkdir -p /new/proc /new/sys /new/dev /new/results
mount -t 9p -o trans=virtio,version=9p2000.L results /new/results
mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t devtmpfs devtmpfs /new/dev
ln -s /proc/self/fd /new/dev/fd
ln -s /proc/self/fd/0 /new/dev/stdin

cp /command /bin/busybox /new/
exec switch_root /new /bin/sh -c 'sh /command; /busybox poweroff -f'
