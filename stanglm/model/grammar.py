"""Text to a syntax tree, by R's precedence. Formulas, their calls, subsets and hypotheses share it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from stanglm.errors import StanglmError
from stanglm.model import limits

_TOKEN = re.compile(
    r"""(?P<space>\s+|\#[^\n]*)
    |(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)L?(?![\w.])
    |(?P<name>`[^`]+`|(?:[\w.]+:::?)?[\w.]+)
    |(?P<text>"[^"]*"|'[^']*')
    |(?P<operator>%[^%\s]*%|\*\*|\|\||&&|[<>=!]=|[-+*/^<>=!&|~:,()\[\]{}])""",
    re.VERBOSE,
)
COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")
BARS = ("|", "||")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_LOOSEST_FIRST = (
    ("~", "unary ~"),
    BARS,
    ("&",),
    ("unary !",),
    COMPARISONS,
    ("+", "-"),
    ("*", "/"),
    ("%%", "%/%", "%in%"),
    (":",),
    ("unary +", "unary -"),
    ("^",),
)
PRECEDENCE = {symbol: rank for rank, symbols in enumerate(_LOOSEST_FIRST, 1) for symbol in symbols}
_INSTEAD = {"=": "==", "&&": "&", "and": "&", "or": "|", "in": "%in%"}


@dataclass(frozen=True, eq=False)
class Node:
    """`symbol` is an operator or an opening bracket; or name, number, text, call or =, whose word is `value`."""

    symbol: str
    value: str
    source: str
    start: int
    arguments: tuple[Node, ...] = ()

    @property
    def bare(self) -> Node:
        """Without the round brackets about it."""
        return self.arguments[0].bare if self.symbol == "(" else self

    @property
    def function(self) -> str | None:
        return self.value.rpartition(":")[2] if self.symbol == "call" else None

    def error(self, problem: str) -> StanglmError:
        line, what = re.sub(r"\s", " ", self.source), " of the formula" if "~" in self.source else ""
        return StanglmError(f"{problem}, at character {self.start + 1}{what}:\n  {line}\n  {' ' * self.start}^")


def tokens_of(source: str) -> Iterator[Node]:
    position = 0
    while position < len(source):
        if (match := _TOKEN.match(source, position)) is None or match.lastgroup is None:
            character = source[position]
            problem = "A bracket or quote has no partner" if character in "`'\"" else f"Cannot read {character!r}"
            raise Node("", "", source, position).error(problem)
        kind, word = match.lastgroup, match[match.lastgroup]
        if kind != "space":
            yield Node(word.replace("**", "^") if kind == "operator" else kind, word, source, position)
        position = match.end()


def parse(source: str, precedence: Mapping[str, int] = PRECEDENCE) -> Node:
    limits.check_formula(source)
    parser = _Parser(source, precedence)
    try:
        root = parser.expression()
    except RecursionError:
        raise StanglmError(f"Too many operators in a row in {source[:40]}...") from None
    if parser.next.symbol != "end":
        raise parser.unexpected()
    return root


class _Parser:
    def __init__(self, source: str, precedence: Mapping[str, int]) -> None:
        self.waiting = [*tokens_of(source), Node("end", "", source, len(source))][::-1]
        self.precedence = precedence

    @property
    def next(self) -> Node:
        return self.waiting[-1]

    def unexpected(self) -> StanglmError:
        token = self.next
        if token.symbol == "end":
            return token.error("A name or number is missing")
        if token.symbol in _CLOSERS.values():
            return token.error("A bracket or quote has no partner, or something is missing before it")
        advice = f"; write {_INSTEAD[token.value]}" if token.value in _INSTEAD else ""
        return token.error(f"Cannot read {token.value!r} here{advice}")

    def expression(self, tighter_than: int = 0) -> Node:
        left = self.operand()
        while (rank := self.precedence.get(self.next.symbol, 0)) > tighter_than:
            if self.next.symbol in COMPARISONS and left.symbol in COMPARISONS:
                raise self.next.error("Comparisons cannot be chained; write a < x & x < b")
            operator = self.waiting.pop()
            # Only powers group from the right.
            right = self.expression(rank - (operator.symbol == "^"))
            left = replace(operator, start=left.start, arguments=(left, right))
        return left

    def operand(self) -> Node:
        if rank := self.precedence.get(f"unary {self.next.symbol}"):
            return replace(self.waiting.pop(), arguments=(self.expression(rank),))
        if self.next.symbol not in ("name", "number", "text", *_CLOSERS):
            raise self.unexpected()
        token = self.waiting.pop()
        if token.symbol == "name" and self.next.symbol == "(":
            return self.indexed(replace(token, symbol="call", arguments=self.listed(self.waiting.pop())))
        if token.symbol == "[":
            return replace(token, arguments=self.listed(token))
        if token.symbol in _CLOSERS:
            token = replace(token, arguments=(self.expression(),))
            self.close(token)
        return token

    def indexed(self, call: Node) -> Node:
        """One column of a call's matrix, as in scale(x)[, 1], is the only indexing there is."""
        if [token.symbol for token in self.waiting[:-5:-1]] != ["[", ",", "number", "]"]:
            return call
        _, _, position, _ = (self.waiting.pop() for _ in range(4))
        return replace(call, symbol="[,", arguments=(call, position))

    def listed(self, opener: Node) -> tuple[Node, ...]:
        arguments: list[Node] = []
        while self.next.symbol not in (_CLOSERS[opener.symbol], "end"):
            if self.next.symbol == "name" and self.waiting[-2].symbol == "=":
                name, _ = self.waiting.pop(), self.waiting.pop()
                arguments.append(replace(name, symbol="=", arguments=(self.expression(),)))
            else:
                arguments.append(self.expression())
            if self.next.symbol != ",":
                break
            self.waiting.pop()
        self.close(opener)
        return tuple(arguments)

    def close(self, opener: Node) -> None:
        if self.next.symbol == "end":
            raise opener.error("A bracket or quote has no partner")
        if self.next.symbol != _CLOSERS[opener.symbol]:
            raise self.unexpected()
        self.waiting.pop()
