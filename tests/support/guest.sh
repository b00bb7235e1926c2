#!/bin/busybox sh
# The first process of a guest. The kernel's command line gives it `node`, a number.
# It sees the host's files, and runs each script whose path it reads on its console.
set -e
/bin/busybox --install -s /bin
for module in $(cat /modules/order); do insmod "/modules/$module"; done

options=trans=virtio,version=9p2000.L,msize=512000
mkdir /lower /upper
mount -t 9p -o "$options,ro,cache=loose" host /lower
# UCXX needs a /tmp to write in, and the tests keep files there.
mount -t tmpfs tmpfs /upper
mkdir /upper/files /upper/work
mount -t overlay -o lowerdir=/lower,upperdir=/upper/files,workdir=/upper/work overlay /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs dev /dev
mount -t devtmpfs dev /host/dev
mkdir /host/dev/shm
mount -t tmpfs tmpfs /host/dev/shm
mount -t tmpfs tmpfs /host/run
ln -s /proc/self/fd /host/dev/fd
mkdir /host/run/shared
mount -t 9p -o "$options" shared /host/run/shared

hostname "node$node"
ip link set lo up
# As on a cluster: one network for TCP, and one for RDMA.
ip address add "192.0.2.$node/24" dev eth0
ip address add "203.0.113.$node/24" dev eth1
for device in eth0 eth1; do ip link set "$device" mtu 9000 up; done
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
chroot /host rdma link add rxe0 type rxe netdev eth1
ulimit -l unlimited
ulimit -n 4096
# UCXX's thread wakes each millisecond, and the emulator would do little else but switch to it.
echo 50000000 > /host/proc/$$/timerslack_ns

touch "/host/run/shared/node$node.ready"
while read -r job; do
  chroot /host /bin/sh -c 'sh "$0" > "$0.out" 2> "$0.err" < /dev/null; echo $? > "$0.status"' "$job" &
done
