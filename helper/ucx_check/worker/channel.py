"""A worker's side of the talk with the check. The messages are those of `protocol`."""

import json
import os
import sys
import traceback
from dataclasses import asdict
from typing import Any, Iterator, Optional, Type

from ..facts.codec import T, decode
from .protocol import DataChanged, Raised


def error_text(error: BaseException) -> str:
    if type(error).__module__.startswith("ucx_check."):
        return str(error)
    return traceback.format_exception_only(type(error), error)[-1].strip()


class Channel:
    """Within `with`, an exception becomes an answer."""

    def __init__(self, descriptor: int) -> None:
        self._answers = os.fdopen(descriptor, "w")

    def __enter__(self) -> "Channel":
        return self

    def __exit__(self, kind: object, error: Optional[BaseException], _: object) -> bool:
        if not isinstance(error, Exception):
            return False
        self.answer(Raised(error_text(error), isinstance(error, DataChanged)))
        return True

    def request(self, kind: Type[T]) -> T:
        return decode(kind, json.loads(sys.stdin.readline()))

    def requests(self, kind: Type[T]) -> Iterator[T]:
        """Until the check hangs up."""
        return (decode(kind, json.loads(line)) for line in sys.stdin)

    def answer(self, message: Any) -> None:
        print(json.dumps(asdict(message)), file=self._answers, flush=True)
