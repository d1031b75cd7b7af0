"""Where the values of a JSON document are, so that one can be replaced and every other byte stay."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

_DECODER = json.JSONDecoder()
_SEPARATORS = re.compile(r"[\s,:]*")


def items(document: str, start: int) -> Iterator[slice]:
    """The values in the array that starts at `start`; for an object, keys and values in turn. The JSON is valid."""
    position = _skip_separators(document, start + 1)
    while document[position] not in "]}":
        end = _DECODER.raw_decode(document, position)[1]
        yield slice(position, end)
        position = _skip_separators(document, end)


def member(document: str, start: int, key: str) -> slice:
    """The value of `key` in the object that starts at `start`."""
    spans = list(items(document, start))
    return {json.loads(document[name]): value for name, value in zip(spans[::2], spans[1::2], strict=True)}[key]


def _skip_separators(document: str, position: int) -> int:
    separators = _SEPARATORS.match(document, position)
    return separators.end() if separators else position
