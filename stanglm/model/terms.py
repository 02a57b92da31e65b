"""The right side of a formula, expanded into terms by R's rules."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from formulaic.parser.types import Token

from stanglm.model import limits
from stanglm.model.formula_tree import BARS, Node, arguments_of, error_at, first_token, symbol_of, variable_of
from stanglm.model.syntax import Expression

Term = tuple[Expression, ...]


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


def _summands(node: Node) -> Iterator[tuple[bool, Node]]:
    """The parts of a sum from left to right, each with whether it is added."""
    parts: list[tuple[bool, Node]] = []
    while symbol_of(node) in ("+", "-"):
        *rest, last = arguments_of(node)
        parts.append((symbol_of(node) == "+", last))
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
    """R's rules differ from formulaic's for intercepts, order and powers."""

    def __init__(self, dot: list[Expression]) -> None:
        self.dot = dot
        self.groups: list[GroupTerm] = []
        self.intercept = True
        self.appearance: dict[Expression, int] = {}

    def linear_predictor(self, node: Node, allow_bars: bool = False) -> Terms:
        terms = [tuple(sorted(term, key=self.appearance.__getitem__)) for term in self.sum(node, True, allow_bars)]
        return Terms(self.intercept, tuple(sorted(terms, key=len)))

    def sum(self, node: Node, adding: bool, allow_bars: bool) -> list[Term]:
        terms: list[Term] = []
        for added, part in _summands(node):
            if isinstance(part, Token) and part.kind is Token.Kind.VALUE and part.token in ("0", "1"):
                self.intercept = (part.token == "1") == (added == adding)
            elif symbol_of(part) in BARS and allow_bars:
                self.change_groups(part, added == adding)
            else:
                is_sum = symbol_of(part) in ("+", "-")
                new = self.sum(part, added == adding, allow_bars) if is_sum else self.product(part)
                removed = {frozenset(term) for term in new}
                terms = _distinct(terms + new) if added else [t for t in terms if frozenset(t) not in removed]
        return terms

    def product(self, node: Node) -> list[Term]:
        if isinstance(node, Token):
            variables = self.dot if node.token == "." else [variable_of(node)]
            for variable in variables:
                self.appearance.setdefault(variable, len(self.appearance))
            return [(variable,) for variable in variables]
        symbol = symbol_of(node)
        if symbol in ("+", "-"):
            return self.sum(node, True, allow_bars=False)
        if symbol in (*BARS, "~"):
            raise error_at(first_token(node), "A group term must be added on its own in brackets, as in x + (1 | g)")
        left, right = self.product(arguments_of(node)[0]), arguments_of(node)[1]
        if symbol in ("^", "**"):
            return self.power(left, right)
        other = self.product(right)
        if symbol == ":":
            return _products(left, other)
        if symbol == "*":
            return _distinct(left + other + _products(left, other))
        if symbol == "/":
            return _distinct(left + _products([sum(left, ())], other))
        return _products(left, [sum(other, ())])  # %in%

    def power(self, base: list[Term], exponent: Node) -> list[Term]:
        if not isinstance(exponent, Token) or not re.fullmatch(r"[1-9]\d{0,8}", exponent.token):
            raise error_at(first_token(exponent), "The power of a term must be a positive whole number")
        if len(base) == 1 and len(base[0]) == 1 and exponent.token != "1":
            name = base[0][0].text
            raise error_at(
                exponent, f"{name}^{exponent.token} would mean just {name}; write I({name}^{exponent.token})"
            )
        terms = base
        for _ in range(min(int(exponent.token), len(base)) - 1):
            terms = _products(base, terms)
        return terms

    def change_groups(self, bar: Node, adding: bool) -> None:
        left, right = arguments_of(bar)
        if not re.search(r"\([-+\s]*$", (first_token(left).source or "")[: first_token(left).source_start]):
            raise error_at(first_token(right), "A group term needs its own brackets, as in y ~ x + (1 | g)")
        effects = Expansion(self.dot).linear_predictor(left)
        if not effects.intercept and not effects.terms:
            raise error_at(first_token(left), "This group term has neither an intercept nor a slope")
        for group in self.groupings(right):
            term = GroupTerm(effects, group, correlated=symbol_of(bar) == "|")
            same = [old for old in self.groups if (old.effects, set(old.group)) == (effects, set(group))]
            if not adding and not same:
                raise error_at(first_token(left), "The formula has no such group term to remove")
            self.groups = [*self.groups, term] if adding else [old for old in self.groups if old not in same]

    def groupings(self, node: Node) -> list[Term]:
        """Named and ordered as lme4 does: a/b gives b:a, then a."""
        if isinstance(node, Token):
            return [(variable_of(node),)]
        if symbol_of(node) not in (":", "/"):
            raise error_at(first_token(node), "After the bar comes a column, a:b or a/b; give each factor its own term")
        left, right = map(self.groupings, arguments_of(node))
        if symbol_of(node) == "/":
            return [inner + left[0] for inner in right] + left
        return _products(left, right)
