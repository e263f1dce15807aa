"""What the grammars share: a parser built on first use, and errors that point at their column."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .errors import Error, quote

if TYPE_CHECKING:
    from lark import Lark, ParseTree

_CONTEXT = 40  # Characters shown on each side of a fault.
_WORD = re.compile(r"\w+|.", re.DOTALL)


@dataclass(frozen=True)
class Syntax:
    """An LALR grammar for lark. Its trees carry positions, in `meta.start_pos` and in each token's `start_pos`."""

    grammar: str
    subject: str
    """What messages call the text, such as "the encoding"."""
    error: type[Error]
    terminals: Mapping[str, str] = field(default_factory=dict)
    """What messages call the terminals that are patterns, such as {"NAME": "a name"}."""
    max_length: int = 4096
    max_depth: int = 100
    """Of the tree, so that it can be walked by recursion."""

    @cached_property
    def _parser(self) -> "Lark":
        from lark import Lark  # With the tables, tens of milliseconds that most requests never need.

        return Lark(self.grammar, parser="lalr", propagate_positions=True)

    def parse(self, text: str) -> "ParseTree":
        from lark import Tree, UnexpectedCharacters, UnexpectedToken

        if len(text) > self.max_length:
            raise self.error(f"{self.subject} {quote(text)} is over the limit of {self.max_length} characters")
        try:
            tree = self._parser.parse(text)
        except UnexpectedToken as error:
            offset = len(text.rstrip()) if error.token.type == "$END" else error.token.start_pos or 0
            raise self._unexpected(text, offset, error.interactive_parser) from None
        except UnexpectedCharacters as error:
            raise self._unexpected(text, error.pos_in_stream or 0, error.interactive_parser) from None
        layer = [tree]
        for _ in range(self.max_depth):
            layer = [child for node in layer for child in node.children if isinstance(child, Tree)]
        if layer:
            raise self.error(f"{self.subject} nests more than {self.max_depth} deep")
        return tree

    def fault(self, text: str, offset: int, message: str) -> Error:
        """An error that gives the column of text[offset], and draws a caret under it."""
        start = text.rfind("\n", 0, offset) + 1
        line, column = text[start:].partition("\n")[0], offset - start
        number = text.count("\n", 0, offset) + 1
        place = f"line {number}, column {column + 1}" if "\n" in text.rstrip() else f"column {column + 1}"
        left = max(column - _CONTEXT, 0)
        shown = "".join(letter if letter.isprintable() else " " for letter in line[left : column + _CONTEXT])
        return self.error(f"at {place} of {self.subject}, {message}\n  {shown.rstrip()}\n  {' ' * (column - left)}^")

    def _unexpected(self, text: str, offset: int, parser: Any) -> Error:
        word = _WORD.match(text.rstrip(), offset)
        found = f"found {quote(word[0])}" if word else "it ends"
        expected = sorted({self._called(terminal) for terminal in parser.accepts()})
        return self.fault(text, offset, f"expected {either(expected)}, but {found}")

    def _called(self, terminal: str) -> str:
        if terminal == "$END":
            return "the end"
        return self.terminals.get(terminal) or repr(self._parser.get_terminal(terminal).pattern.value)


def either(choices: Iterable[str]) -> str:
    """Such as "a, b or c"."""
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last
