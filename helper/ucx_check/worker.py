"""The only code that imports the binding, in a process of its own, where it may crash or hang.

Usage: worker.py SECONDS ROLE [ARGUMENT...]. It answers with one line of JSON.
"""

import asyncio
import importlib
import json
import math
import os
import re
import signal
import sys
import traceback
from typing import Any, Callable, Dict, List

Answer = Callable[[Dict[str, Any]], None]

# UCX has different protocols for short, medium and long messages.
MESSAGE_SIZES = (8, 4096, 1 << 20)
# Wheels that bundle a library put a hash in its name.
LIBRARY_NAME = re.compile(r"lib(uc[ptsm]|hwloc)(-[0-9a-f]+)?\.so\b")


def mapped_libraries() -> List[str]:
    with open("/proc/self/maps", "rb") as maps:
        paths = {os.fsdecode(line.rstrip(b"\n").split(None, 5)[-1]) for line in maps}
    return sorted(path for path in paths if LIBRARY_NAME.match(os.path.basename(path)))


def describe(ucp: Any, answer: Answer, *modules: str) -> None:
    for module in modules:
        importlib.import_module(module)
    answer(
        {
            "binding_version": getattr(ucp, "__version__", None),
            "binding_path": ucp.__file__,
            "ucx_version": ".".join(str(number) for number in ucp.get_ucx_version()),
            "libraries": mapped_libraries(),
        }
    )


async def listen(ucp: Any, answer: Answer) -> None:
    never = asyncio.Event()

    async def echo(endpoint: Any) -> None:
        for size in MESSAGE_SIZES:
            message = bytearray(size)
            await endpoint.recv(message)
            await endpoint.send(message)
        # Returning would drop the endpoint, perhaps ahead of the last echo.
        await never.wait()

    listener = ucp.create_listener(echo)
    answer({"port": listener.port})
    await never.wait()


async def send(ucp: Any, answer: Answer, address: str) -> None:
    endpoint = await ucp.create_endpoint(address, int(sys.stdin.readline()))
    for size in MESSAGE_SIZES:
        message, echo = bytearray(os.urandom(size)), bytearray(size)
        await endpoint.send(message)
        await endpoint.recv(echo)
        if echo != message:
            raise ValueError(f"a message of {size} bytes came back changed")
    answer({"bytes": sum(MESSAGE_SIZES)})


def main(seconds: str, role: str, *arguments: str) -> None:
    # Ends this process even if its parent is killed while UCX hangs.
    signal.alarm(math.ceil(float(seconds)) + 1)
    # UCX logs to stdout, so the answer takes a private copy of it.
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def answer(fields: Dict[str, Any]) -> None:
        print(json.dumps(fields), file=channel, flush=True)

    try:
        ucp = importlib.import_module("ucp")
        if role == "describe":
            describe(ucp, answer, *arguments)
        elif role == "listen":
            asyncio.run(listen(ucp, answer))
        else:
            asyncio.run(send(ucp, answer, *arguments))
    except Exception as error:
        answer({"error": traceback.format_exception_only(type(error), error)[-1].strip()})


if __name__ == "__main__":
    main(*sys.argv[1:])
