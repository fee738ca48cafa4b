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
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
# This script runs on the first node. The port keeps two jobs on one node apart.
head=$SLURMD_NODENAME
port=$((20000 + SLURM_JOB_ID % 10000))
export RAY_ADDRESS=$head:$port
start=(ray start --block --num-cpus "$SLURM_CPUS_PER_TASK")

srun --overlap --nodes 1 --ntasks 1 --nodelist "$head" \
  "${start[@]}" --head --port "$port" --include-dashboard false &
others=$((SLURM_JOB_NUM_NODES - 1))
if ((others > 0)); then
  srun --overlap --nodes "$others" --ntasks "$others" --exclude "$head" \
    "${start[@]}" --address "$RAY_ADDRESS" &
fi

# Wait for every node, because packs are sized for the nodes that are there at the start.
timeout 300 python -P -c '
import os, time, ray
ray.init()
while len(ray.nodes()) < int(os.environ["SLURM_JOB_NUM_NODES"]):
    time.sleep(1)'

# privtune replaces this shell, so that it gets the signal before the time limit and stops cleanly.
exec privtune "$@"
