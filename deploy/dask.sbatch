#!/bin/bash
# Usage, from a directory that the nodes share: sbatch dask.sbatch MODULE SCRIPT [ARGUMENT...]
# Starts a scheduler, and a worker for each task, on tls+ucx:// with a key for this job alone.
# Then it runs `python SCRIPT`, in which Client() connects to them.
# To choose the network of TLS by its interface, export INTERFACE=ib0.
#SBATCH --job-name=dask-ucx
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=30
set -e -o pipefail

fail() { echo "$*" >&2; exit 1; }
[ $# -ge 2 ] || { echo "Usage: sbatch dask.sbatch MODULE SCRIPT [ARGUMENT...]" >&2; exit 2; }
# The module may set this variable too.
venv=${VIRTUAL_ENV:-}
# `module` and MODULEPATH come from the shell that ran sbatch.
module load "$1"
python3 -c 'import ucx_dask' 2> /dev/null ||
  fail "$1 has no tls+ucx://. Install it with +dask from this repository, and give that module."
# Said outright, since the shell may have brought the other binding.
case $1 in
  py-ucx-py*) export DASK_UCX_DASK__BINDING=ucp ;;
  py-ucxx*) export DASK_UCX_DASK__BINDING=ucxx ;;
esac
shift

if [ -n "$venv" ]; then
  tag='import sys; print(sys.implementation.cache_tag)'
  [ "$("$venv/bin/python3" -c "$tag")" = "$(python3 -c "$tag")" ] ||
    fail "$venv is not of the module's $(python3 -V). Deactivate it, or make it with that Python."
  # The module has put its own Python and packages ahead of these.
  packages=$("$venv/bin/python3" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  export VIRTUAL_ENV=$venv PATH=$venv/bin:$PATH PYTHONPATH=$packages:$PYTHONPATH
fi

private=$(mktemp -d "$PWD/.dask-XXXXXX")
# A socket cannot lie on a shared file system, and its path must be short.
sockets=$(mktemp -d /tmp/dask-XXXXXX)
trap 'kill $(jobs -p) 2> /dev/null || true; wait; rm -rf "$private" "$sockets"' EXIT
export DASK_UCX_DASK__KEY_DIR=$private DASK_UCX_DASK__DASHBOARD_SOCKET=$sockets/dashboard

# Its own transfer would open UCX's tcp port for a moment. The workers prove their lanes themselves.
check=(python3 "$(command -v ucx-py-check)" dask --local --no-transfer)
[ -z "${DASK_UCX_DASK__BINDING:-}" ] || check+=(--binding "$DASK_UCX_DASK__BINDING")
report=$("${check[@]}") || { echo "$report"; exit 1; }

# Python puts the script's directory first on its path. The cluster must find the same modules.
beside=$PWD
for word; do
  [[ $word != -[cm]* ]] || break
  [ ! -f "$word" ] || { beside=$(dirname "$(realpath -- "$word")"); break; }
done
# It serves no page, even in the moment before the preload closes its port.
dask=(env "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES=[]" "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES=[]"
  python3 -c 'import sys; sys.path[0] = sys.argv.pop(1); from dask.__main__ import main; main()'
  "$beside")
common=(--protocol tls+ucx --scheduler-file "$private/scheduler.json" --no-dashboard
  --dashboard-address 127.0.0.1:0 --preload ucx_dask.private_http)
[ -z "${INTERFACE:-}" ] || common+=(--interface "$INTERFACE")

"${dask[@]}" scheduler "${common[@]}" --port 0 &
scheduler=$!
until [ -s "$private/scheduler.json" ]; do
  kill -0 "$scheduler" 2> /dev/null || fail "The scheduler did not start."
  sleep 0.2
done

# A worker's share of the job's memory. Left alone, each would count on all of its node's.
cpus=${SLURM_CPUS_PER_TASK:-1}
neighbours=$(tr , '\n' <<< "$SLURM_TASKS_PER_NODE" | cut -d '(' -f 1 | sort -n | tail -n 1)
if [ "${SLURM_MEM_PER_CPU:-0}" != 0 ]; then
  memory=$((SLURM_MEM_PER_CPU * cpus))MiB
elif [ "${SLURM_MEM_PER_NODE:-0}" != 0 ]; then
  memory=$((SLURM_MEM_PER_NODE * 1024 / neighbours))KiB
elif [ "${SLURM_MEM_PER_GPU:-0}" != 0 ]; then
  memory=$((SLURM_MEM_PER_GPU * SLURM_GPUS_ON_NODE * 1024 / neighbours))KiB
else
  memory=$(python3 -c "print(1 / $neighbours)")
fi
# As Dask's nanny sets them. Each of a worker's threads would start one for every core.
like_a_nanny=("PYTHONHASHSEED=${PYTHONHASHSEED:-6640}")
for name in OMP_NUM_THREADS MKL_NUM_THREADS OPENBLAS_NUM_THREADS; do
  like_a_nanny+=("$name=${!name:-${OMP_NUM_THREADS:-1}}")
done
# Each task has another GPU first. The rest stay in sight, since CUDA IPC needs that.
own_gpu=(bash -c 'IFS=, read -ra gpus <<< "${CUDA_VISIBLE_DEVICES:-}"
  if [ ${#gpus[@]} -gt 1 ]; then
    own=$((SLURM_LOCALID % ${#gpus[@]}))
    gpus=("${gpus[@]:own}" "${gpus[@]:0:own}")
    CUDA_VISIBLE_DEVICES=$(IFS=,; echo "${gpus[*]}")
  fi
  exec "$@"' own_gpu)
# Without these, the step inherits the job's GPUs, and hides none from a task. --gpu-bind=none would
# unset CUDA_VISIBLE_DEVICES, and so show those of other jobs.
env -u SLURM_GPUS_PER_TASK -u SLURM_TRES_PER_TASK -u SLURM_TRES_BIND \
  srun --kill-on-bad-exit --cpus-per-task="$cpus" \
  "${own_gpu[@]}" env "${like_a_nanny[@]}" "${dask[@]}" worker "${common[@]}" \
  --preload ucx_dask.job --no-nanny --nthreads "$cpus" --memory-limit "$memory" &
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
      fail "The scheduler or a worker has failed, as shown above."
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
while_cluster_lives python3 - <<< '
import distributed, ucx_dask.job
with distributed.Client() as client:
    client.run(ucx_dask.job.start_counting)'
[ ! -S "$sockets/dashboard" ] ||
  echo "For the dashboard at http://localhost:8787/status, run on your own computer, not on a" \
    "shared one: ssh -J $SLURM_SUBMIT_HOST -L 8787:$sockets/dashboard $HOSTNAME"

status=0
while_cluster_lives python3 "$@" || status=$?
# The scheduler tells the workers to end, and each then leaves its count.
kill "$scheduler" 2> /dev/null || true
sent=$(python3 -m ucx_dask.job "$SLURM_NTASKS")
wait "$scheduler" || true
timeout 10 tail --pid="$workers" --sleep-interval=0.1 --follow /dev/null || true
echo "$sent"
exit "$status"
