"""The right side of a formula, expanded into terms by R's rules."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from stanglm.model import limits
from stanglm.model.grammar import BARS, COMPARISONS, Node
from stanglm.model.syntax import Expression, column_expression, expression_of, printed
from stanglm.model.vocabulary import require_known_functions

Term = tuple[Expression, ...]
_TERM_OPERATORS = ("+", "-", "*", "/", ":", "^", "%in%", "~", *BARS)
_COVARIANCES = ("us", "diag")


@dataclass(frozen=True)
class Terms:
    """A linear predictor: its intercept, and its products of variables in R's order."""

    intercept: bool
    terms: tuple[Term, ...]


@dataclass(frozen=True)
class GroupTerm:
    effects: Terms
    group: Term
    correlated: bool


def variable_of(node: Node, meanings: Mapping[str, str]) -> Expression:
    node = node.bare
    if node.symbol in ("number", "text", "["):
        raise node.error(f"{printed(node)} is not a column; put back-quotes round such a name, or arithmetic in I()")
    if node.symbol == "name" and printed(node) not in meanings:
        return column_expression(node.value.strip("`"))
    variable = expression_of(node, meanings)
    require_known_functions(variable)
    return variable


def summands(node: Node) -> Iterator[tuple[bool, Node]]:
    """The parts of a sum from left to right, each with whether it is added."""
    parts: list[tuple[bool, Node]] = []
    while node.symbol in ("+", "-"):
        *rest, last = node.arguments
        parts.append((node.symbol == "+", last))
        if not rest:
            return reversed(parts)
        node = rest[0]
    return reversed([*parts, (True, node)])


def _distinct(terms: list[Term]) -> list[Term]:
    limits.check("terms in the formula", len(terms), limits.TERMS)
    first: dict[frozenset[Expression], Term] = {}
    for term in terms:
        first.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
    return list(first.values())


def _products(left: list[Term], right: list[Term]) -> list[Term]:
    limits.check("products of terms in the formula", len(left) * len(right), 100 * limits.TERMS)
    return _distinct(list({frozenset(a + b): a + b for a in left for b in right}.values()))


class Expansion:
    """Gathers the terms of one linear predictor, with the group terms and ar() that stand among them."""

    def __init__(self, dot: list[Expression], meanings: Mapping[str, str]) -> None:
        self.dot, self.meanings = dot, meanings
        self.groups: list[GroupTerm] = []
        self.autoregression: tuple[Expression, Term] | None = None
        self.intercept = True
        self.appearance: dict[Expression, int] = {}

    def linear_predictor(self, node: Node, allow_bars: bool = False) -> Terms:
        terms = [tuple(sorted(term, key=self.appearance.__getitem__)) for term in self.sum(node, True, allow_bars)]
        return Terms(self.intercept, tuple(sorted(terms, key=len)))

    def sum(self, node: Node, adding: bool, allow_bars: bool) -> list[Term]:
        terms: list[Term] = []
        for added, written in summands(node):
            part = written.bare
            if part.symbol == "number" and part.value in ("0", "1"):
                self.intercept = (part.value == "1") == (added == adding)
            elif allow_bars and (part.symbol in BARS or part.function in _COVARIANCES):
                self.change_groups(written, added == adding)
            elif allow_bars and part.function == "ar":
                self.change_autoregression(part, added == adding)
            else:
                is_sum = part.symbol in ("+", "-")
                new = self.sum(part, added == adding, allow_bars) if is_sum else self.product(written)
                removed = {frozenset(term) for term in new}
                terms = _distinct(terms + new) if added else [t for t in terms if frozenset(t) not in removed]
        return terms

    def product(self, node: Node) -> list[Term]:
        if node.symbol in (*COMPARISONS, "&", "!") and any(_is_sum(part) for part in node.arguments):
            raise node.error("A condition among other terms needs its own brackets, as in y ~ z + (x > 5)")
        symbol = (node := node.bare).symbol
        if symbol in (*BARS, "~") or node.function in _COVARIANCES:
            raise node.error("A group term must be added on its own in brackets, as in x + (1 | g)")
        if node.function == "ar":
            raise node.error("ar() must be added on its own, as in y ~ x + ar(time, g)")
        if symbol not in _TERM_OPERATORS:
            variables = self.dot if (symbol, node.value) == ("name", ".") else [variable_of(node, self.meanings)]
            for variable in variables:
                self.appearance.setdefault(variable, len(self.appearance))
            return [(variable,) for variable in variables]
        if symbol in ("+", "-"):
            return self.sum(node, True, allow_bars=False)
        left, right = self.product(node.arguments[0]), node.arguments[1]
        if symbol == "^":
            return self.power(left, right.bare)
        other = self.product(right)
        if symbol == ":":
            return _products(left, other)
        if symbol == "*":
            return _distinct(left + other + _products(left, other))
        if symbol == "/":
            return _distinct(left + _products([sum(left, ())], other))
        return _products(left, [sum(other, ())])  # %in%

    def power(self, base: list[Term], exponent: Node) -> list[Term]:
        if exponent.symbol != "number" or not re.fullmatch(r"[1-9]\d{0,8}", exponent.value):
            raise exponent.error("The power of a term must be a positive whole number")
        if len(base) == 1 and len(base[0]) == 1 and exponent.value != "1":
            name = base[0][0].text
            raise exponent.error(f"{name}^{exponent.value} would mean just {name}; write I({name}^{exponent.value})")
        terms = base
        for _ in range(min(int(exponent.value), len(base)) - 1):
            terms = _products(base, terms)
        return terms

    def change_groups(self, written: Node, adding: bool) -> None:
        if written.symbol in BARS:
            raise written.arguments[1].error("A group term needs its own brackets, as in y ~ x + (1 | g)")
        bar = written.bare
        if structure := bar.function:
            if len(bar.arguments) != 1 or bar.arguments[0].bare.symbol not in BARS:
                raise bar.error(f"{structure}() takes one group term, as in {structure}(1 + x | g)")
            bar = bar.arguments[0].bare
        left, right = bar.arguments
        if left.symbol in BARS:
            raise left.error("A group term has one bar; there is only one response to correlate effects across")
        effects = Expansion(self.dot, self.meanings).linear_predictor(left)
        if not effects.intercept and not effects.terms:
            raise left.error("This group term has neither an intercept nor a slope")
        right, may_correlate = _without_gr(right.bare)
        for group in self.groupings(right):
            term = GroupTerm(effects, group, correlated=bar.symbol == "|" and structure != "diag" and may_correlate)
            same = [old for old in self.groups if (old.effects, set(old.group)) == (effects, set(group))]
            if not adding and not same:
                raise left.error("The formula has no such group term to remove")
            self.groups = [*self.groups, term] if adding else [old for old in self.groups if old not in same]

    def groupings(self, node: Node) -> list[Term]:
        """Named and ordered as lme4 does: a/b gives b:a, then a."""
        if (node := node.bare).symbol not in _TERM_OPERATORS:
            return [(variable_of(node, self.meanings),)]
        if node.symbol not in (":", "/"):
            raise node.error("After the bar comes a column, a:b or a/b; give each factor its own term")
        left, right = map(self.groupings, node.arguments)
        if node.symbol == "/":
            return [inner + left[0] for inner in right] + left
        return _products(left, right)

    def change_autoregression(self, call: Node, adding: bool) -> None:
        named = {part.value: part.arguments[0] for part in call.arguments if part.symbol == "="}
        unnamed = [part for part in call.arguments if part.symbol != "="]
        parts = [named.pop(key, None) or (unnamed.pop(0) if unnamed else None) for key in ("time", "gr", "p")]
        time, series, order = parts
        if time is None or series is None or named or unnamed or (order and printed(order) != "1"):
            raise call.error("ar() is of the first order, and takes the time and the series, as in ar(time, g)")
        if series.bare.symbol in set(_TERM_OPERATORS) - {":"} or len(groups := self.groupings(series)) > 1:
            raise series.error("The series of ar() is a column or a:b")
        term = (variable_of(time, self.meanings), groups[0])
        if self.autoregression not in ((None, term) if adding else (term,)):
            raise call.error("A formula has at most one ar()" if adding else "The formula has no such ar() to remove")
        self.autoregression = term if adding else None


def _is_sum(node: Node) -> bool:
    is_binary_sum = node.symbol in ("+", "-") and len(node.arguments) == 2
    return is_binary_sum or (node.symbol in (*COMPARISONS, "&", "!") and any(map(_is_sum, node.arguments)))


def _without_gr(node: Node) -> tuple[Node, bool]:
    """The factor inside brms's gr(), and whether its effects may correlate."""
    if node.function != "gr":
        return node, True
    options = [printed(option) for option in node.arguments[1:]]
    if not node.arguments or options not in ([], *([f"cor = {flag}"] for flag in ("TRUE", "T", "FALSE", "F"))):
        raise node.error("gr() takes only a factor and cor; for an SD at each level of f, write (0 + f || g)")
    return node.arguments[0], options not in (["cor = FALSE"], ["cor = F"])
