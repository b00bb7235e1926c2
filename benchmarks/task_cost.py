"""The CPU time of a check on UCXX, by the number of tasks. All run on this host."""

import resource
import sys
import tempfile

from support import downloads
from support.commands import ACTIVE_ENV, HELPER, isolated

LAUNCH = """
for rank in $(seq 0 $(($1 - 1))); do
  PMI_RANK=$rank PMI_SIZE=$1 PMI_JOBID=1 "$0" -m ucx_check --timeout 240 > /dev/null &
  tasks="$tasks $!"
done
for task in $tasks; do wait $task || exit; done
"""


def cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def main() -> None:
    # A progress thread that spins would make each waiting task's time grow with the wait.
    env = {**ACTIVE_ENV, "UCXPY_PROGRESS_MODE": "blocking"}
    env["PYTHONPATH"] = f"{HELPER}:{downloads.ucxx_site()}"
    for count in (2, 6, 12, 24):
        before = cpu_seconds()
        with tempfile.TemporaryDirectory() as shared:
            isolated("sh", "-c", LAUNCH, sys.executable, count, env=env, cwd=shared)
        seconds = cpu_seconds() - before
        print(f"{count:3} tasks {seconds:6.1f} s of CPU, {seconds / count:.1f} s each")


if __name__ == "__main__":
    main()
