#!/bin/sh
# Run a command in a network namespace that has nothing but loopback. Linux only.
# A cluster that Ray starts by itself looks up cloud metadata addresses, even with usage statistics off.
set -eu
[ "$(id -u)" = 0 ] || as_root=--map-root-user
export RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
exec unshare --net ${as_root:-} sh -c 'ip link set lo up && exec "$@"' sh "$@"
