"""Sends a message from one process to another with the hello_ucx extension."""

import multiprocessing
import os
import signal
import sys

import hello_ucx

MESSAGE = b"Hello through UCX"
TIMEOUT = 30


def send(address: bytes) -> None:
    signal.alarm(TIMEOUT)
    hello_ucx.Mailbox().send(address, MESSAGE)
    # The receiver reads this process's memory, and ends the process when it has.
    signal.pause()


if __name__ == "__main__":
    signal.alarm(TIMEOUT)
    mailbox = hello_ucx.Mailbox()
    spawn = multiprocessing.get_context("spawn")
    sender = spawn.Process(target=send, args=(mailbox.address,), daemon=True)
    sender.start()
    received = mailbox.receive(len(MESSAGE))
    print(f"Process {os.getpid()} received {received!r} from process {sender.pid}")
    with open("/proc/self/maps") as maps:
        library = next(line.split(None, 5)[5].strip() for line in maps if "/libucp.so" in line)
    print(f"through UCX {hello_ucx.ucx_version()}, loaded from {library}")
    sys.exit(received != MESSAGE)
