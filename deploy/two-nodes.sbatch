#!/bin/bash
# Usage, from a directory that the nodes share: sbatch two-nodes.sbatch [MODULE [OPTION...]]
# With no option for ucx-py-check, the job fails unless InfiniBand or RoCE carries the data.
#SBATCH --job-name=ucx-py-check
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=5

# `module` and MODULEPATH come from the shell that ran sbatch.
module load "${1:-py-ucx-py}" || exit
shift
[ $# -gt 0 ] || set -- --require-transport ib
exec srun ucx-py-check "$@"
