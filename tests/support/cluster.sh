#!/bin/sh
# Usage: cluster.sh DIRECTORY NODE...
# The first process of a private cluster: a switch, and on it a network namespace for each node.
# It writes the id of a process of each node into DIRECTORY, then DIRECTORY/ready.
set -eu
PATH=$PATH:/usr/sbin:/sbin
directory=$1
shift

hostname head
echo "127.0.0.1 localhost
192.0.2.254 head" > "$directory/hosts"
mount --bind "$directory/hosts" /etc/hosts
ip link add switch type bridge
ip address add 192.0.2.254/24 dev switch
ip link set switch up

number=0
for node; do
  number=$((number + 1))
  echo "192.0.2.$number $node" >> "$directory/hosts"
  unshare --net --uts --ipc --mount sleep infinity &
  until [ "$(cat /proc/$!/comm)" = sleep ]; do sleep 0.02; done
  echo $! > "$directory/$node.pid"
  # Lower indices are left for the tests that put an interface ahead of this one.
  ip link add "to-$node" index $((100 + number)) type veth peer name eth0 index 9 netns $!
  ip link set "to-$node" master switch up
  nsenter --target $! --net --uts --mount sh -ec '
    hostname "$0"
    mount -t sysfs sysfs /sys
    ip link set lo up
    ip address add "$1/24" dev eth0
    ip link set eth0 up
    until [ "$(cat /sys/class/net/eth0/operstate)" = up ]; do sleep 0.02; done
  ' "$node" "192.0.2.$number"
done
touch "$directory/ready"
# Reaps orphans until the namespace is ended.
while :; do sleep 3600 & wait; done
