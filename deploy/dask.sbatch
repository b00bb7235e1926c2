#!/bin/bash
# Usage, from a directory that the nodes share: sbatch dask.sbatch MODULE SCRIPT [ARGUMENT...]
# Starts a scheduler, and a worker for each task, over UCX. Then it runs `python SCRIPT`, in which
# Client() connects to them. So could any other user: Dask has no authentication over UCX.
# To choose the network by its interface, export INTERFACE=ib0.
#SBATCH --job-name=dask-ucx
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=30
set -e -o pipefail

[ $# -ge 2 ] || { echo "Usage: sbatch dask.sbatch MODULE SCRIPT [ARGUMENT...]" >&2; exit 2; }
# `module` and MODULEPATH come from the shell that ran sbatch.
module load "$1"
# Said outright, since the shell may have brought the other binding.
check=(ucx-py-check dask --local)
case $1 in
  py-ucx-py*) check+=(--binding ucp) ;;
  py-ucxx*) check+=(--binding ucxx) ;;
esac
shift

# The protocol is ucx or ucxx, by the release of Dask.
report=$("${check[@]}") || { echo "$report"; exit 1; }
protocol=$(sed -n 's|.*The protocol to write is \(.*\)://|\1|p' <<< "$report")

private=$(mktemp -d "$PWD/.dask-XXXXXX")
trap 'kill $(jobs -p) 2> /dev/null || true; wait; rm -rf "$private"' EXIT
common=(--protocol "$protocol" --scheduler-file "$private/scheduler.json" --no-dashboard)
[ -z "${INTERFACE:-}" ] || common+=(--interface "$INTERFACE")

dask scheduler "${common[@]}" --port 0 --dashboard-address 127.0.0.1:0 &
scheduler=$!
until [ -s "$private/scheduler.json" ]; do
  kill -0 "$scheduler" 2> /dev/null || { echo "The scheduler did not start." >&2; exit 1; }
  sleep 0.2
done
srun --kill-on-bad-exit --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
  dask worker "${common[@]}" --no-nanny --nthreads "${SLURM_CPUS_PER_TASK:-1}" &
workers=$!

# Runs a command, but not beyond the cluster's end. Dask would wait for new workers for ever.
while_cluster_lives() {
  "$@" <&0 &
  local command=$!
  while kill -0 "$command" 2> /dev/null; do
    for part in "$scheduler" "$workers"; do
      kill -0 "$part" 2> /dev/null && continue
      # A script that shuts the cluster down may still have things to do.
      wait "$part" && break 2
      echo "The scheduler or a worker has failed, as shown above." >&2
      exit 1
    done
    sleep 0.5
  done
  wait "$command"
}

DASK_SCHEDULER_ADDRESS=$(python3 - "$private/scheduler.json" <<< \
  'import json, sys; print(json.load(open(sys.argv[1]))["address"])')
export DASK_SCHEDULER_ADDRESS
while_cluster_lives python3 - "$SLURM_NTASKS" <<< '
import sys, distributed
with distributed.Client() as client:
    client.wait_for_workers(int(sys.argv[1]), timeout=300)'
"${check[@]}" --scheduler "$DASK_SCHEDULER_ADDRESS"

while_cluster_lives python3 "$@"
