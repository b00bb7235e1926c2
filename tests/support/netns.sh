#!/bin/sh
# Usage: netns.sh veth|loopback COMMAND...
# Runs COMMAND with no route out, since both UCX and Spack reach for outside addresses.
set -eu
if [ "$1" != inside ]; then
  [ "$(id -u)" = 0 ] && as_root= || as_root=--map-root-user
  exec unshare $as_root --net --mount sh "$0" inside "$@"
fi
network=$2
shift 2
(
  PATH=$PATH:/usr/sbin:/sbin:/usr/bin:/bin
  unset LD_LIBRARY_PATH LD_PRELOAD
  # UCX lists interfaces from sysfs, which shows those of the namespace that mounted it.
  mount -t sysfs sysfs /sys
  ip link set lo up
  if [ "$network" = veth ]; then
    ip link add eth0 type veth peer name peer0
    ip address add 192.0.2.1/24 dev eth0
    ip link set eth0 up
    ip link set peer0 up
    # The kernel reports the link as running up to a second later.
    for _ in $(seq 100); do
      [ "$(cat /sys/class/net/eth0/operstate)" = up ] && break
      sleep 0.02
    done
  fi
)
exec "$@"
