#!/usr/bin/env bash
# Runs one node of a cluster until it is stopped. Further options go to `ray start`.
#   node.sh head [OPTION...]
#   node.sh HEAD_ADDRESS [OPTION...]
set -euo pipefail

: "${RAY_AUTH_TOKEN:?set it to the same secret on every node, as from: openssl rand -hex 32}"
role=${1:?give "head", or the address of the head}
shift
node=(python3 -P -m privtune.cluster.machine.node)
if [ "$role" = head ]; then
  exec "${node[@]}" --head --port "${RAY_PORT:-6379}" "$@"
fi
exec "${node[@]}" --address "$role:${RAY_PORT:-6379}" "$@"
