#!/bin/bash
# Usage, from a directory that the nodes share: sbatch two-nodes.sbatch [MODULE] [OPTION...]
# The job fails unless InfiniBand or RoCE carries the data. On Ethernet: --require-transport tcp
#SBATCH --job-name=ucx-py-check
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=5

[[ $# -gt 0 && $1 != -* ]] || set -- py-ucx-py "$@"
# `module` and MODULEPATH come from the shell that ran sbatch.
module load "${1:-py-ucx-py}" || exit
shift
[[ " $*" == *" --require-transport"* ]] || set -- --require-transport ib "$@"
exec srun ucx-py-check "$@"
