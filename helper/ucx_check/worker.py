"""A process of its own for whatever loads UCX or a GPU driver, and so may crash or hang.

Usage: worker.py SECONDS DESCRIPTOR ROLE. The role's arguments come as a line of JSON, which
keeps secrets out of `ps`, and each answer leaves as one, on the descriptor.
"""

import asyncio
import ctypes
import importlib
import json
import math
import os
import signal
import sys
import traceback
from typing import Any, Dict

PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def import_own_package() -> None:
    """Leave sys.path as the user's programs have it, so that the binding is the one they get."""
    here = os.path.dirname(os.path.realpath(__file__))
    users = [entry for entry in sys.path if entry != here]
    sys.path[:] = [os.path.dirname(here)]
    importlib.import_module("ucx_check")
    sys.path[:] = users


def main(seconds: str, descriptor: str, role: str) -> None:
    die_with_parent()
    # In case the parent has died already.
    signal.alarm(math.ceil(float(seconds)) + 1)
    channel = os.fdopen(int(descriptor), "w")

    def answer(fields: Dict[str, Any]) -> None:
        print(json.dumps(fields), file=channel, flush=True)

    import_own_package()
    from ucx_check import probes, traffic

    try:
        arguments = json.loads(sys.stdin.readline())
        if role in traffic.ROLES:
            binding = importlib.import_module(arguments.pop("binding"))
            asyncio.run(traffic.ROLES[role](answer, binding, **arguments))
        else:
            probes.ROLES[role](answer, **arguments)
    except Exception as error:
        answer({"error": traceback.format_exception_only(type(error), error)[-1].strip()})


if __name__ == "__main__":
    main(*sys.argv[1:])
