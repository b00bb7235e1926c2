"""A worker's role that imports the binding once, and forks workers that need not do so again."""

import importlib
import os
import signal
import traceback

from .. import libc, protocol
from . import traffic
from .channel import Channel


def _opened(descriptor: int, flags: int) -> int:
    """A descriptor of the check."""
    return os.open(f"/proc/{os.getppid()}/fd/{descriptor}", flags)


def _forked(child: protocol.Fork) -> int:
    requests = _opened(child.requests, os.O_RDONLY)
    answers, log = _opened(child.answers, os.O_WRONLY), _opened(child.log, os.O_WRONLY)
    if process := os.fork():
        for descriptor in (requests, answers, log):
            os.close(descriptor)
        return process
    try:
        libc.die_with_parent()
        for standard, descriptor in enumerate([requests, log, log]):
            os.dup2(descriptor, standard)
        os.environ.update(child.settings)
        with Channel(answers) as channel:
            getattr(traffic, child.role)(channel)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def fork(channel: Channel) -> None:
    # UCX survives a fork until it is started, which the import does not do.
    importlib.import_module(channel.request(protocol.Preload).binding)
    for request in channel.requests(protocol.Parenting):
        if request.start:
            channel.answer(protocol.Child(_forked(request.start)))
        elif request.end:
            os.kill(request.end, signal.SIGKILL)
            _, status = os.waitpid(request.end, 0)
            code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            channel.answer(protocol.Child(request.end, code))
