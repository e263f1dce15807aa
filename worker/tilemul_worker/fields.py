"""A request's named fields, gathered from its query, parts and body."""

from collections.abc import Iterable
from typing import Any

from tilemul_core.errors import InvalidOption, quote
from tilemul_core.files import json_text
from tilemul_core.files.upload import Upload


def add_fields(fields: dict[str, Any], more: Iterable[tuple[str, Any]]) -> None:
    for name, value in more:
        if name in fields:
            raise InvalidOption(f"{quote(name)} is given twice", name[:80])
        fields[name] = value


def json_fields(body: Upload) -> Iterable[tuple[str, Any]] | None:
    """The fields of a body that is a JSON object."""
    if json_text.opening(body.head) != "{":
        return None
    document: dict[str, Any] = json_text.parse(bytes(body.view()))
    return document.items()
