"""Reads the binding and the protocol that the user's Dask is set to."""

import dask.config

from .. import choice
from ..bindings import UCXX
from . import protocol
from .channel import Channel


def dask_settings(channel: Channel) -> None:
    get = dask.config.get
    protocols = [get("distributed.comm.default-scheme", None), get("scheduler-address", None)]
    for queue in filter(None, (get("jobqueue", None) or {}).values()):
        options = queue.get("scheduler-options") or queue.get("scheduler_options") or {}
        protocols += [queue.get("protocol"), options.get("protocol")]
    schemes = {str(each).strip().lower().partition(":")[0] for each in protocols}
    binding = choice.module_name(str(get("ucx-dask.binding", None) or ""))
    channel.answer(protocol.DaskSettings(binding, bool(schemes & set(UCXX.dask_protocols))))
