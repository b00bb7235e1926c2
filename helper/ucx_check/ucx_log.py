"""What UCX warns of, in its own words."""

import re
from typing import Callable, Iterable, List, Optional

# Over the user's own settings, which could hide a warning or send it to a file.
AUDIBLE = {
    "UCX_LOG_LEVEL": "warn",
    "UCX_LOG_LEVEL_TRIGGER": "fatal",
    "UCX_LOG_FILE": "",
    "UCX_LOG_FILE_FILTER": "*",
    "UCX_WARN_INVALID_CONFIG": "y",
    "UCX_WARN_UNUSED_ENV_VARS": "y",
    # The check asks the loader itself why a plug-in fails.
    "UCX_MODULE_LOG_LEVEL": "trace",
}
# [1798316289.853284] [node1:21282:0]    ucp_context.c:735  UCX  WARN  transport 'rc' is not ...
LINE = re.compile(r"\bUCX\s+(?:WARN|ERROR)\s+(.*\S)")
PREFIX = re.compile(r"^\[[\d.]+\] \[.*?\]\s+\S+:\d+\s+(?=UCX )")
UNUSED = re.compile(r"unused env\w* variables?: ")
ABOUT_UNUSED = re.compile(rf"{UNUSED.pattern}|UCX_WARN_UNUSED_ENV_VARS")
UNUSED_NAME = re.compile(r"(UCX_\w+)( \(maybe: [^)]*\))?")
# Modules set these for build tools. UCX does read the first, and still calls it unused.
NOT_MEANT_FOR_UCX = re.compile(
    r"UCX_(CONFIG_DIR|HOME|PATH|DIR|ROOT|PREFIX|BASE|VERSION|BIN|(INC|LIB)\w*)"
)


def _about_the_users(message: str, users: Iterable[str]) -> Optional[str]:
    """The bindings and the check set variables too."""
    head = UNUSED.match(message)
    if not head:
        return None if ABOUT_UNUSED.search(message) else message
    own = {name for name in users if name not in AUDIBLE and not NOT_MEANT_FOR_UCX.fullmatch(name)}
    listed = UNUSED_NAME.findall(message[head.end() :])
    # A guess that is the name itself means that it is known, and was only set late.
    kept = [name + guess for name, guess in listed if name in own and f" {name}?" not in guess]
    return head.group() + "; ".join(kept) if kept else None


def without(message: str, names: Callable[[str], bool]) -> Optional[str]:
    """A warning of unused variables, less those for which UCX has no guess and `names` holds."""
    head = UNUSED.match(message)
    if not head:
        return message
    listed = UNUSED_NAME.findall(message[head.end() :])
    kept = [name + guess for name, guess in listed if guess or not names(name)]
    return head.group() + "; ".join(kept) if kept else None


def warnings(printed: str, users_variables: Iterable[str]) -> List[str]:
    messages = (_about_the_users(message, users_variables) for message in LINE.findall(printed))
    return list(dict.fromkeys(filter(None, messages)))
