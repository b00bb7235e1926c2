"""The user's key. Whoever holds it may join the cluster, and nobody else."""

import contextlib
import functools
import os
import ssl
import subprocess
import tempfile
from pathlib import Path

import dask.config

SETTING, VARIABLE = "ucx-dask.key-dir", "DASK_UCX_DASK__KEY_DIR"
DEFAULT_DIRECTORY = "~/.config/ucx-dask"
# OpenSSL's X509_V_FLAG_NO_CHECK_TIME. A node whose clock is behind would refuse a new key.
ANY_TIME = 0x200000
GENERATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 36500 "
    "-subj /CN=ucx-dask -keyout - -out -"
).split()


class BadKey(RuntimeError):
    """Not an OSError, on which a worker would try to join for ever, and say nothing."""


def path() -> Path:
    directory = str(dask.config.get(SETTING, None) or "").strip() or DEFAULT_DIRECTORY
    return Path(os.path.expanduser(os.path.expandvars(directory)), "key.pem").absolute()


def _generated() -> bytes:
    try:
        return subprocess.run(GENERATE, capture_output=True, check=True).stdout
    except FileNotFoundError:
        raise BadKey(
            "tls+ucx needs the command `openssl` to make a key. Put it on PATH."
        ) from None
    except subprocess.CalledProcessError as error:
        cause = os.fsdecode(error.stderr).strip()
        raise BadKey(f"openssl cannot make a key: {cause}\nPut another on PATH.") from None


def _create(file: Path) -> None:
    """Of those that start together, the first wins, and none sees half a file."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=file.parent, prefix=".key-") as draft:
        draft.write(_generated())
        draft.flush()
        os.fsync(draft.fileno())
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, file)


def _ensure_private(file: Path) -> None:
    try:
        if not file.exists():
            _create(file)
        status = file.stat()
    except OSError as error:
        raise BadKey(
            f"Cannot keep a key in {file.parent}: {error.strerror}. Set {VARIABLE} to a directory "
            "of yours that every node shares."
        ) from None
    if status.st_uid != os.geteuid():
        raise BadKey(f"{file} belongs to another user. Set {VARIABLE} to a directory of yours.")
    if status.st_mode & 0o077:
        raise BadKey(
            f"Other users can read or change {file}, and could run code as you with it. Delete "
            f"it, and a new key is made. If this file system has no permissions, set {VARIABLE}."
        )


@functools.lru_cache(maxsize=None)
def context(file: Path, server: bool) -> ssl.SSLContext:
    """It shows the key, and admits only an end that shows the same."""
    _ensure_private(file)
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    made.minimum_version = ssl.TLSVersion.TLSv1_2
    made.check_hostname = False
    made.verify_mode = ssl.CERT_REQUIRED
    made.verify_flags |= ANY_TIME
    try:
        made.load_verify_locations(file)
        # Or OpenSSL would ask the terminal, if the file were encrypted.
        made.load_cert_chain(file, password=b"")
    except OSError as error:
        raise BadKey(f"{file} is damaged ({error}). Delete it, and a new key is made.") from None
    return made


def mismatch(address: str) -> BadKey:
    return BadKey(
        f"{address} has another key than {path()}. If the cluster is yours, set {VARIABLE} on "
        "every node to one directory that they share, or give this end the cluster's Security."
    )
