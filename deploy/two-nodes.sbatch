#!/bin/bash
# Usage, from a directory that the nodes share: sbatch two-nodes.sbatch [MODULE] [OPTION...]
# The job fails unless InfiniBand or RoCE carries the data. On Ethernet: --require-transport tcp
#SBATCH --job-name=ucx-py-check
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=5

# `module` and MODULEPATH come from the shell that ran sbatch.
[[ $# -gt 0 && $1 != -* ]] || set -- "" "$@"
name=${1:-py-ucxx}
if [ -z "$1" ] && ! module is-avail py-ucxx; then
  name=py-ucx-py
  echo "There is no module py-ucxx, so $name is checked."
fi
module load "$name" ||
  { echo "Run \`module use\` on the directory of $name before sbatch." >&2; exit 1; }
shift
# Said outright, since the shell may have brought the other binding.
case $name in
  py-ucx-py*) set -- --binding ucp "$@" ;;
  py-ucxx*) set -- --binding ucxx "$@" ;;
esac
[[ " $*" == *" --require-transport"* ]] || set -- --require-transport ib "$@"
exec srun ucx-py-check "$@"
