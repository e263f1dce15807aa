"""From a call's fields to checked options and tensors."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tilemul_core.errors import InvalidOption, InvalidTensor, quote
from tilemul_core.files import json_tensor, json_text, npz, reading
from tilemul_core.files.keys import check_keys
from tilemul_core.files.upload import Upload
from tilemul_core.operations.base import Arguments, Operation
from tilemul_core.options import OperandOptions

from .context import Context
from .fields import add_fields, json_fields
from .messages import Call, Text
from .operations.base import Operand
from .store import Store, is_id

_JSON_TEXT = re.compile(r'\s*([\[{"]|(-?[0-9][0-9.eE+-]{0,40}|true|false|NaN|-?Infinity)\s*$)')


def bind(operation: Operation, call: Call) -> Arguments:
    fields = dict(call.fields)
    if call.body is not None:
        add_fields(fields, _body_fields(operation, fields, call.body))
    try:
        return operation.bind(fields)
    except InvalidOption:
        if call.body is not None:
            reading.reader_for(call.body)  # A body of no known kind is the cause of whatever it left missing.
        raise


def _body_fields(operation: Operation, named: dict[str, Any], body: Upload) -> Iterable[tuple[str, Any]]:
    if (fields := json_fields(body)) is not None:
        return fields
    members = npz.plain_arrays(body) if npz.recognises(body) else []
    specs = operation.operands_of(named)
    if any(spec.name in members for spec in specs):
        return [(member, replace(body, member=member)) for member in members]
    for spec in specs:
        if spec.name not in named:
            return [(spec.name, body)]
    raise InvalidOption(f"the body holds a file, but the query already names every operand of {operation.name}")


def read_operand(given: Any, options: OperandOptions, store: Store, context: Context) -> Operand:
    if isinstance(given, Upload):
        return Operand(reading.read(given, options, context.budget))
    if isinstance(given, Text):
        given = json_text.parse(given) if _JSON_TEXT.match(given) else {"id": given.strip()}
    if isinstance(given, str) and is_id(given):
        given = {"id": given}
    if not (isinstance(given, dict) and "id" in given):
        return Operand(json_tensor.from_json(given, options, context.budget))
    check_keys(given, "a stored tensor", ["id"])
    if not isinstance(identifier := given["id"], str):
        raise InvalidTensor(f"id must be a string, not {quote(identifier)}")
    store.check(identifier)  # The mapping outlives a delete.
    return Operand(context.remember(identifier, "mapping", lambda: store.load(identifier)), key=identifier)
