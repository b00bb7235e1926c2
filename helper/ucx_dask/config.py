"""Reads the settings of ucx-dask from Dask's configuration. The reference lists them."""

from typing import Optional

import dask.config

KEY_DIR = "ucx-dask.key-dir"
KEY_FILE = "ucx-dask.key-file"
BINDING = "ucx-dask.binding"
OPEN_HTTP = "ucx-dask.open-http"
USE_UCX = "ucx-dask.use-ucx"
UCX_TCP = "ucx-dask.ucx-tcp"
PEERS = "ucx-dask.peers"

YES, NO = ("true", "yes", "y", "on", "1"), ("false", "no", "n", "off", "0")


class BadSetting(ValueError):
    """A setting has a value that means nothing."""


def variable(setting: str) -> str:
    """Returns the environment variable that stands for the setting."""
    return "DASK_" + setting.upper().replace("-", "_").replace(".", "__")


def text(setting: str) -> str:
    value = dask.config.get(setting, None)
    return "" if value is None else str(value).strip()


def flag(setting: str, default: bool) -> bool:
    value = text(setting).lower()
    if value and value not in YES + NO:
        raise BadSetting(f"{setting} ({variable(setting)}) is {value!r}. Write true or false.")
    return value in YES if value else default


def count(setting: str) -> Optional[int]:
    value = text(setting)
    if value and not (value.isdecimal() and int(value)):
        raise BadSetting(f"{setting} ({variable(setting)}) is {value!r}. Write a number above 0.")
    return int(value) if value else None
