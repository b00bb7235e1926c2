"""Usage: python .../worker/__main__.py SECONDS DESCRIPTOR ROLE

Requests come on standard input, which keeps secrets out of `ps`. Answers leave on the descriptor.
"""

import importlib
import math
import os
import resource
import signal
import sys

# The module of each role. Only one is imported, since every task starts several workers.
ROLES = {
    **dict.fromkeys(["describe", "gpus"], "probes"),
    **dict.fromkeys(["listen", "send"], "traffic"),
    **dict.fromkeys(["dask_script", "dask_client"], "dask_client"),
    "dask_settings": "dask_settings",
    "dask_stack": "dask_stack",
}


def import_own_package() -> None:
    """Imports ucx_check, and leaves sys.path as the user's programs have it."""
    here = os.path.dirname(os.path.realpath(__file__))
    users = [entry for entry in sys.path if entry != here]
    sys.path[:] = [os.path.dirname(os.path.dirname(here))]
    importlib.import_module("ucx_check")
    sys.path[:] = users


def main(seconds: str, descriptor: str, role: str) -> None:
    # The alarm ends a worker whose parent has died already.
    signal.alarm(math.ceil(float(seconds)) + 1)
    # A crash is a finding, and must not leave a core file.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    import_own_package()
    from ucx_check.system import libc
    from ucx_check.worker.channel import Channel

    libc.die_with_parent()
    libc.unbuffer_stdout()
    answers = int(descriptor)
    if role == "dask_script":
        # Its parent is `ucx-dask run`, which passes no descriptor on.
        answers = os.open(f"/proc/{os.getppid()}/fd/{descriptor}", os.O_WRONLY)
    with Channel(answers) as channel:
        getattr(importlib.import_module(f"ucx_check.worker.{ROLES[role]}"), role)(channel)


if __name__ == "__main__":
    main(*sys.argv[1:])
