#!/usr/bin/env bash
# Runs one privtune command on a Ray that spans the allocation. From a folder that all nodes see:
#   sbatch cluster/slurm.sh reproduce mlp-grid --data DATA --seeds 20
#SBATCH --job-name=privtune
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

RAY_AUTH_TOKEN=$(python3 -P -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
# This script runs on the first node. The port keeps two jobs on one node apart.
head=$SLURMD_NODENAME
port=$((20000 + SLURM_JOB_ID % 10000))
export RAY_ADDRESS=$head:$port

# Since Slurm 22.05, srun does not always take --cpus-per-task from the job.
step=(srun --overlap --cpus-per-task "$SLURM_CPUS_PER_TASK")
# Each node gets a folder of its own for Ray's sockets and logs, since TMPDIR may be a shared disk.
# shellcheck disable=SC2016
node=(bash -c 'export RAY_TMPDIR=${RAY_TMPDIR:-${TMPDIR:-/tmp}}/ray-$SLURM_JOB_ID-$SLURMD_NODENAME
  exec python3 -P -m privtune.cluster.machine.node "$@"' node)

"${step[@]}" --nodes 1 --ntasks 1 --nodelist "$head" \
  "${node[@]}" --head --port "$port" --include-dashboard false &
others=$((SLURM_JOB_NUM_NODES - 1))
if ((others > 0)); then
  "${step[@]}" --nodes "$others" --ntasks "$others" --exclude "$head" \
    "${node[@]}" --address "$RAY_ADDRESS" &
fi

# Wait for every node, because packs are sized for the nodes that are there at the start.
timeout 300 python3 -P -c '
import os, time, ray
from privtune.cluster.session import ray_session

with ray_session():
    while len(ray.nodes()) < int(os.environ["SLURM_JOB_NUM_NODES"]):
        time.sleep(1)' || {
  echo "Error: Ray did not start on all $SLURM_JOB_NUM_NODES nodes. The lines above say why." >&2
  exit 1
}

# privtune replaces this shell, so that it gets the signal before the time limit and stops cleanly.
exec privtune "$@"
