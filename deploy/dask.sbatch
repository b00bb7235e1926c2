#!/bin/bash
# Usage, from a directory that the nodes share: sbatch dask.sbatch MODULE SCRIPT [ARGUMENT...]
# Runs `ucx-dask run SCRIPT`, with a worker for each task. Its options may come before SCRIPT.
# To choose the network of TLS by its interface, export INTERFACE=ib0.
#SBATCH --job-name=dask-ucx
#SBATCH --nodes=2
#SBATCH --time=30
[ $# -ge 2 ] || { echo "Usage: sbatch dask.sbatch MODULE SCRIPT [ARGUMENT...]" >&2; exit 2; }
# `module` comes from the shell that ran sbatch, but not under --export=NONE.
type module > /dev/null 2>&1 || source /etc/profile
# The module may set this variable too.
venv=${VIRTUAL_ENV:-}
module load "$1" ||
  { echo "Name the module first, and run \`module use\` on its directory before sbatch." >&2; exit 1; }
[ -z "$venv" ] || export VIRTUAL_ENV=$venv
command=$(type -P ucx-dask) ||
  { echo "$1 has no ucx-dask. Install it with +dask from this repository." >&2; exit 1; }
# Said outright, since the shell may have brought the other binding.
case $1 in
  py-ucx-py*) export DASK_UCX_DASK__BINDING=ucp ;;
  py-ucxx*) export DASK_UCX_DASK__BINDING=ucxx ;;
esac
shift

# Without these, the step inherits the job's GPUs, and hides none from a task, as CUDA IPC needs.
unset SLURM_GPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_TRES_BIND
exec srun --export=ALL --kill-on-bad-exit ${SLURM_CPUS_PER_TASK:+-c "$SLURM_CPUS_PER_TASK"} \
  "$command" run "$@"
