#!/bin/sh
# boot-node.sh FOLDER NAME KUBELET ADDRESSES [CONTROLLER...]: process 1 of a throwaway node, in namespaces of its own.
set -eu
folder=$1 name=$2 kubelet=$3 addresses=$4
shift 4
echo "$name" >/proc/sys/kernel/hostname
mount -t sysfs sysfs /sys
if [ $# = 0 ]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
    for controller in $(cat /sys/fs/cgroup/cgroup.controllers); do
        echo "+$controller" >/sys/fs/cgroup/cgroup.subtree_control
    done
else
    mount -t tmpfs tmpfs /sys/fs/cgroup
    for controller in "$@"; do
        mkdir "/sys/fs/cgroup/${controller#name=}"
        case $controller in name=*) options=none,$controller ;; *) options=$controller ;; esac
        mount -t cgroup -o "$options" cgroup "/sys/fs/cgroup/${controller#name=}"
    done
fi
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/log
mount --bind "$folder/lib" /var/lib
[ ! -e /dev/kmsg ] || mount --bind /dev/null /dev/kmsg
# kubelet would write these, and they are the whole machine's.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    copy=/run/sysctl-$(basename "${setting%=*}")
    echo "${setting#*=}" >"$copy"
    [ ! -e "/proc/sys/${setting%=*}" ] || mount --bind "$copy" "/proc/sys/${setting%=*}"
done
mount --make-rshared /
containerd --config "$folder/containerd.toml" >"$folder/containerd.log" 2>&1 &
until ctr version >/dev/null 2>&1; do sleep 0.1; done
for image in "$folder"/*.tar; do ctr -n k8s.io images import "$image"; done
"$kubelet" --config "$folder/kubelet.json" --kubeconfig "$folder/kubeconfig" --node-ip "$addresses" >"$folder/kubelet.log" 2>&1 &
wait
