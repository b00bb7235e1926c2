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
# A line of the tables that UCX_PROTO_INFO prints.
TABLE_LINE = re.compile(r"^\[[\d.]+\] \[.*?\][^|+]*[|+][ -]")
UNUSED = re.compile(r"unused env\w* variables?: ")
ABOUT_UNUSED = re.compile(rf"{UNUSED.pattern}|UCX_WARN_UNUSED_ENV_VARS")
UNUSED_NAME = re.compile(r"(UCX_\w+)( \(maybe: [^)]*\))?")
# Modules set these for build tools. UCX does read the first, and still calls it unused.
NOT_MEANT_FOR_UCX = re.compile(
    r"UCX_(CONFIG_DIR|HOME|PATH|DIR|ROOT|PREFIX|BASE|VERSION|BIN|(INC|LIB)\w*)"
)


def narrowed(message: str, keep: Callable[[str, str], bool]) -> Optional[str]:
    """A warning of unused variables, with those for whose name and UCX's guess `keep` holds.

    None if none is left. Any other warning stays as it is.
    """
    head = UNUSED.match(message)
    if not head:
        return None if ABOUT_UNUSED.search(message) else message
    listed = UNUSED_NAME.findall(message[head.end() :])
    kept = [name + guess for name, guess in listed if keep(name, guess)]
    return head.group() + "; ".join(kept) if kept else None


def warnings(printed: str, users_variables: Iterable[str]) -> List[str]:
    """Of unused variables, only the user's. The bindings and the check set some too."""
    own = {name for name in users_variables if not NOT_MEANT_FOR_UCX.fullmatch(name)}

    def is_mistake(name: str, guess: str) -> bool:
        # A guess that is the name itself means that it is known, and was only set late.
        return name in own and name not in AUDIBLE and f" {name}?" not in guess

    messages = (narrowed(message, is_mistake) for message in LINE.findall(printed))
    return list(dict.fromkeys(filter(None, messages)))
