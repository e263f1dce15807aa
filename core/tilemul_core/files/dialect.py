"""How a table or an edge list is written: its separator, decimal mark, header and row labels."""

import re
from dataclasses import dataclass
from itertools import islice

from . import literals
from .literals import SPACE, NotANumber
from .text import Span, Text, shown

_MAX_HEADER_LINES = 5
_SAMPLED_LINES = 200
_QUOTED = re.compile(rb'"[^"]*"')
_REMARK = re.compile(rb"\s[#%].*")
_NOT_THOUSANDS = re.compile(rb"\d,(?:\d{1,2}|\d{4,})(?!\d)|(?<!\d)(?:0|\d{4,}+),\d")
_NO_VALUE = re.compile(rb"n/?a|null|none|true|false|#.*", re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    start: int
    """Of the first row of numbers."""
    separator: bytes
    point: bytes
    width: int
    has_labels: bool
    """Whether the first column only names the rows, as pandas and R write by default."""
    names: list[str]
    """The header's name for each column, in lower case, if it has one for each."""


def dialect_of(text: Text, has_empty_cells: bool) -> Dialect | None:
    """None if there are no rows. `has_empty_cells` says whether two tabs in a row could enclose a cell."""
    headers: list[Span] = []
    for line in text.lines():
        separator = _separator(line.content, has_empty_cells)
        if not (cells := _cells(text, line, separator)):
            continue
        if not _is_header(_cells(text, line, _separator(line.content, True))):
            break
        if len(headers) == _MAX_HEADER_LINES:
            raise text.error(line.start, f"expected numbers by now, not {shown(line.content)}")
        headers.append(line)
    else:
        return None
    sample = [_REMARK.sub(b"", row.content[:4096]) for row in islice(text.lines(line.start), _SAMPLED_LINES)]
    point = b"," if separator != b"," and any(map(_NOT_THOUSANDS.search, sample)) else b"."
    if not headers:
        return Dialect(line.start, separator, point, len(cells), False, [])
    header = headers[-1]
    names = _cells(text, header, separator if separator != SPACE else _separator(header.content, True))
    quotes_labels = header.content.lstrip()[:1] == line.content.lstrip()[:1] == b'"' != line.content.rstrip()[-1:]
    if quotes_labels and len(names) == len(cells) - 1:
        names.insert(0, b"")
    if separator != SPACE and len(cells) < len(names) <= line.content.count(separator) + 1:
        cells += [b""] * (len(names) - len(cells))
    if len(names) != len(cells):
        if separator != SPACE and len(names) > 1:
            raise text.error(line.start, f"the header has {len(names)} columns, but this row has {len(cells)}")
        names = []  # A title.
    has_labels = names[:1] == [b""]
    return Dialect(line.start, separator, point, len(cells), has_labels, [n.decode("latin-1").lower() for n in names])


def _cells(text: Text, line: Span, separator: bytes) -> list[bytes]:
    try:
        return literals.cells(line.content, separator)
    except NotANumber as problem:
        raise text.error(line.start, str(problem)) from None


def _separator(line: bytes, has_empty_cells: bool) -> bytes:
    bare = _REMARK.sub(b"", _QUOTED.sub(b"0", line)).rstrip()
    if b";" in bare:
        return b";"
    if b"\t" in bare.lstrip() and not re.search(rb",\t|\t,", bare):
        return b"\t" if has_empty_cells and not re.search(rb"[\d.] +[-+.\d]", bare) else SPACE
    return b"," if b"," in bare else SPACE


def _is_header(cells: list[bytes]) -> bool:
    """A row with any number in it is data, so that a damaged first row is refused and not dropped."""
    if cells[:1] == [b""] and cells[1:] == [b"%d" % number for number in range(len(cells) - 1)]:
        return True  # pandas, for columns that have no names.
    return all(_is_name(cell) for cell in cells if cell)


def _is_name(cell: bytes) -> bool:
    first = next((char for char in cell.decode(errors="replace") if char.isalnum() or char == "\ufffd"), "0")
    return not (first.isnumeric() and not first.isalpha()) and not (
        literals.is_special(cell) or _NO_VALUE.fullmatch(cell)
    )
