#!/usr/bin/env bash
# Runs one Shoal command on a Ray cluster that spans the allocation. Activate Shoal's environment first:
#   sbatch --nodes=8 cluster/deploy/slurm.sh run study.yaml --out /scratch/study.zarr
# If the allocation ends first, the same command resumes the study.
#SBATCH --job-name=shoal
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=01:00:00
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address_of() { getent ahostsv4 "$1" | awk 'NR == 1 { print $1 }'; }
head=$(address_of "${nodes[0]}")
port=$((20000 + SLURM_JOB_ID % 10000))

# With this file in its home, Ray's head asks no cloud's metadata service where it is.
home=$(mktemp -d)
echo '{}' >"$home/ray_bootstrap_config.yaml"
steps=()
trap 'kill "${steps[@]}" 2>/dev/null; wait; rm -rf "$home"' EXIT

step=(srun --nodes=1 --ntasks=1 --overlap --cpus-per-task="$SLURM_CPUS_ON_NODE")
start=(ray start --block --num-cpus="$SLURM_CPUS_ON_NODE")
"${step[@]}" --nodelist="${nodes[0]}" env HOME="$home" SHOAL_USER_HOME="$HOME" "${start[@]}" \
  --head --node-ip-address="$head" --port="$port" --include-dashboard=false &
steps+=($!)
for node in "${nodes[@]:1}"; do
  "${step[@]}" --nodelist="$node" "${start[@]}" --address="$head:$port" --node-ip-address="$(address_of "$node")" &
  steps+=($!)
done

timeout 300 python - "$head:$port" "${#nodes[@]}" <<'PYTHON'
import sys, time, ray

while not ray.is_initialized():
    try:
        ray.init(sys.argv[1], logging_level="ERROR")
    except ConnectionError:
        time.sleep(1)
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
PYTHON
shoal "$@" --address "$head:$port"
