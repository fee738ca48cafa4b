#!/usr/bin/env bash
# Runs one node of a cluster until it is stopped. Further options go to `ray start`.
#   node.sh head [OPTION...]
#   node.sh HEAD_ADDRESS [OPTION...]
set -euo pipefail

: "${RAY_AUTH_TOKEN:?set it to the same secret on every node, as from: openssl rand -hex 32}"
role=${1:?give "head", or the address of the head}
shift
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# Ray posts one report even with its statistics off, so the report goes to a closed local port.
export RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
if [ "$role" = head ]; then
  exec ray start --block --head --port "${RAY_PORT:-6379}" "$@"
fi
exec ray start --block --address "$role:${RAY_PORT:-6379}" "$@"
