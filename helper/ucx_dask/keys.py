"""Makes and loads the user's key. Whoever holds it may join the cluster, and nobody else."""

import contextlib
import os
import re
import shlex
import ssl
import tempfile
from pathlib import Path
from typing import Dict, Optional, Tuple

from . import certificate, config

VARIABLE = config.variable(config.KEY_DIR)
DEFAULT_DIRECTORY = "~/.config/ucx-dask"
# OpenSSL's X509_V_FLAG_NO_CHECK_TIME. Keys that OpenSSL made are valid from their first second,
# and a node whose clock is behind would refuse them.
ANY_TIME = 0x200000

_contexts: Dict[Tuple[Path, bool], ssl.SSLContext] = {}


class BadKey(RuntimeError):
    """The key cannot be used. It is no OSError, on which a worker would retry in silence."""


def path() -> Path:
    setting = config.KEY_FILE if config.text(config.KEY_FILE) else config.KEY_DIR
    given = config.text(setting) or DEFAULT_DIRECTORY
    for name in re.findall(r"\$\{?(\w+)", given):
        if not os.environ.get(name):
            raise BadKey(
                f"{setting} is {given}, but {name} is not set here. Export {name}, or set "
                f"{VARIABLE} to a directory of yours that every node shares."
            )
    place = os.path.expanduser(os.path.expandvars(given))
    if place.startswith("~"):
        raise BadKey(f"{given} names no known home. Set {VARIABLE} to a directory of yours.")
    return Path(place, "key.pem" if setting == config.KEY_DIR else "").absolute()


def _create(file: Path) -> None:
    """Writes a new key. Of processes that start together the first wins, and none sees a part."""
    with tempfile.NamedTemporaryFile(dir=file.parent, prefix=".key-") as draft:
        draft.write(certificate.generate())
        draft.flush()
        os.fsync(draft.fileno())
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, file)


def _own_mode(place: Path) -> int:
    status = place.stat()
    if status.st_uid != os.geteuid():
        raise BadKey(f"{place} belongs to another user. Set {VARIABLE} to a directory of yours.")
    return status.st_mode


def check_privacy(file: Path) -> None:
    """Refuses a key, or a directory for one, that others could use. Either may be absent."""
    if file.parent.exists() and _own_mode(file.parent) & 0o022:
        raise BadKey(
            f"Other users can write to {file.parent}, and so could replace the key. Run "
            f"`chmod go-w {shlex.quote(str(file.parent))}`, or set {VARIABLE} to a directory that "
            "is yours alone."
        )
    if file.exists() and _own_mode(file) & 0o077:
        raise BadKey(
            f"Other users can read or change {file}, and could run code as you with it. Delete "
            f"it, and a new key is made. If this file system has no permissions, set {VARIABLE}."
        )


def _ensure_private(file: Path) -> None:
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not file.exists():
            check_privacy(file)
            _create(file)
        check_privacy(file)
    except OSError as error:
        raise BadKey(
            f"Cannot keep a key in {file.parent}: {error.strerror}. Set {VARIABLE} to a directory "
            "of yours that every node shares."
        ) from None


def new_context(file: Path, server: bool) -> ssl.SSLContext:
    """Returns a context that shows the key, and admits only an end that shows the same."""
    _ensure_private(file)
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    made.minimum_version = ssl.TLSVersion.TLSv1_2
    made.check_hostname = False
    made.verify_mode = ssl.CERT_REQUIRED
    made.verify_flags |= ANY_TIME
    try:
        made.load_verify_locations(file)
        # With no password given, OpenSSL would ask the terminal about an encrypted file.
        made.load_cert_chain(file, password=b"")
    except OSError as error:
        raise BadKey(f"{file} is damaged ({error}). Delete it, and a new key is made.") from None
    return made


def loaded(file: Path, server: bool) -> Optional[ssl.SSLContext]:
    """Returns the context that `context` has made, if any, and touches no file."""
    return _contexts.get((file, server))


def context(file: Path, server: bool) -> ssl.SSLContext:
    return loaded(file, server) or _contexts.setdefault((file, server), new_context(file, server))


def forget() -> None:
    """Makes the next connection read the key's file again."""
    _contexts.clear()


def caller_has_another() -> str:
    return (
        f"tls+ucx: a worker or client was turned away, since it has another key than {path()}. "
        f"If the nodes do not share that directory, export {VARIABLE} with one that they do, "
        "before you start the cluster."
    )


def mismatch(address: str) -> BadKey:
    return BadKey(
        f"{address} has another key than {path()}. If the cluster is yours, set {VARIABLE} on "
        "every node to one directory that they share, or give this end the cluster's Security."
    )
