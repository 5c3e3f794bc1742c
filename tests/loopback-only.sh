#!/bin/sh
# Runs a command in a network namespace that has nothing but loopback. Ray is started only there.
# Where no namespace can be made, the command runs as it is and skips Ray. In CI that is an error.
user=
[ "$(id -u)" = 0 ] || user=--map-root-user
if unshare $user --net ip link set lo up 2>/dev/null; then
  SRCAPS_LOOPBACK_ONLY=1 exec unshare $user --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
fi
echo "No network namespace can be made here, so whatever needs Ray is skipped." >&2
[ -z "${CI:-}" ] || exit 1
exec "$@"
