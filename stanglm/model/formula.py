"""lme4 formulas, parsed by adding bars to formulaic's operators."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.algos.tokens_to_ast import tokens_to_ast
from formulaic.parser.types import ASTNode, Operator, Token

from stanglm.errors import StanglmError
from stanglm.model import limits
from stanglm.model.syntax import Expression, column_expression, parse_expression

Term = tuple[Expression, ...]
Node: TypeAlias = ASTNode | Token
_BARS = ("|", "||")
_DOT_OR_QUOTE = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|(?<![\w.])\.(?![\w.])""")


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


@dataclass(frozen=True)
class Formula:
    text: str
    response: Expression
    trials: Expression | None
    fixed: Terms
    offsets: Term
    groups: tuple[GroupTerm, ...]

    @property
    def outcome_names(self) -> list[str]:
        return _names([self.response, *([self.trials] if self.trials else [])])

    @property
    def predictor_names(self) -> list[str]:
        terms = [*self.fixed.terms, *(term for group in self.groups for term in group.effects.terms), self.offsets]
        return _names([variable for term in terms for variable in term])

    @property
    def group_names(self) -> list[str]:
        return _names([variable for group in self.groups for variable in group.group])

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.outcome_names, *self.predictor_names, *self.group_names]))


def _names(variables: Sequence[Expression]) -> list[str]:
    return list(dict.fromkeys(name for variable in variables for name in variable.names))


class _BarResolver(DefaultOperatorResolver):
    @property
    def operators(self) -> list[Operator]:
        kept = [operator for operator in super().operators if operator.symbol not in ("|", ".")]
        return kept + [Operator(bar, arity=2, precedence=-50) for bar in _BARS]


def _sides(text: str) -> list[Node]:
    if not isinstance(text, str):
        raise StanglmError(f"The formula must be text, such as 'y ~ x + (1 | g)', not a {type(text).__name__}.")
    limits.check_formula(text)
    try:
        root = tokens_to_ast(_tokens(text), _BarResolver())
    except FormulaicError as error:
        raise _located(text, error) from None
    if root is None or _symbol(root) != "~" or len(_arguments(root)) != 2:
        raise StanglmError(f"The formula {text!r} needs a response, a tilde and terms, as in y ~ x + (1 | g).")
    return _arguments(root)


def parse_formula(text: str, columns: Sequence[str] = ()) -> Formula:
    """`columns` are what a dot stands for."""
    left, right = _sides(text)
    response, trials = _outcome(left)
    used = [*response.names, *(trials.names if trials else [])]
    expansion = _Expansion([column_expression(name) for name in columns if name not in used])
    fixed = expansion.linear_predictor(right, allow_bars=True)
    if (response,) in fixed.terms:
        raise StanglmError(f"The response {response.text} is also among the predictors.")
    offsets = tuple(term[0] for term in fixed.terms if _is_offset(term))
    fixed = Terms(fixed.intercept, tuple(term for term in fixed.terms if not _is_offset(term)))
    for terms in [fixed, *(group.effects for group in expansion.groups)]:
        if any(variable.function == "offset" for term in terms.terms for variable in term):
            raise StanglmError("offset() must stand alone among the fixed terms, as in y ~ x + offset(log(t)).")
    return Formula(text.strip(), response, trials, fixed, offsets, tuple(expansion.groups))


def updated_formula(old: Formula, text: str) -> str:
    """As in R's update(): a dot on either side of the tilde stands for that side of the old formula."""
    text = f". {text.strip()}" if str(text).strip().startswith("~") else text
    _sides(text)
    old_tilde, tilde = (next(t.source_start or 0 for t in _tokens(f) if t.token[0] == "~") for f in (old.text, text))
    left, right = old.text[:old_tilde].strip(), old.text[old_tilde + 1 :].strip()
    for start in reversed([match.start() for match in _DOT_OR_QUOTE.finditer(text) if match[0] == "."]):
        stands_alone = re.match(r"~\s*\.\s*($|[+-])", text[tilde:]) and not text[tilde + 1 : start].strip()
        text = text[:start] + (left if start < tilde else right if stands_alone else f"({right})") + text[start + 1 :]
    return text


def _tokens(text: str) -> list[Token]:
    tokens: list[Token] = []
    for token in tokenize(text):
        if token.kind is Token.Kind.CONTEXT and token.token in "[]":
            raise _error(token, "Formulas take only round brackets")
        # formulaic joins adjacent operators, as in "||-1".
        is_joined = token.kind is Token.Kind.OPERATOR and token.token.startswith("||")
        tokens += token.split(r"\|\|", after=True) if is_joined else [token]
    return tokens


def _error(token: Token, problem: str) -> StanglmError:
    start, line = token.source_start or 0, re.sub(r"\s", " ", token.source or "")
    return StanglmError(f"{problem}, at character {start + 1} of the formula:\n  {line}\n  {' ' * start}^")


def _located(text: str, error: FormulaicError) -> StanglmError:
    problem, _, marked = str(error).partition("\n\n")
    problem = problem.rstrip(".").replace("insuffient", "too few")
    if "context marker" in problem or "quote context" in problem:
        problem = "A bracket or quote has no partner"
    return _error(Token(source=text, source_start=max(marked.find("⧛"), 0)), problem)


def _symbol(node: Node) -> str:
    return node.operator.symbol if isinstance(node, ASTNode) else ""


def _arguments(node: Any) -> list[Node]:
    return list(node.args)


def _first_token(node: Node) -> Token:
    return node if isinstance(node, Token) else _first_token(_arguments(node)[0])


def _variable(token: Token) -> Expression:
    if token.kind is Token.Kind.NAME or token.token == ".":
        return column_expression(token.token)
    if token.kind is Token.Kind.VALUE:
        raise _error(token, f"{token.token} is not a column; put back-quotes round such a name, or arithmetic in I()")
    try:
        return parse_expression(token.token)
    except StanglmError as error:
        raise _error(token, str(error).rstrip(".")) from None


def _outcome(node: Node) -> tuple[Expression, Expression | None]:
    if isinstance(node, Token):
        return _variable(node), None
    if _symbol(node) == "|":
        response, trials = _arguments(node)
        if isinstance(response, Token) and isinstance(trials, Token) and _variable(trials).function == "trials":
            return _variable(response), _variable(trials)
    raise _error(_first_token(node), "The response must be y, I(arithmetic), cbind(yes, no) or yes | trials(n)")


def _is_offset(term: Term) -> bool:
    return len(term) == 1 and term[0].function == "offset"


def _summands(node: Node) -> Iterator[tuple[bool, Node]]:
    """The parts of a sum from left to right, each with whether it is added."""
    parts: list[tuple[bool, Node]] = []
    while _symbol(node) in ("+", "-"):
        *rest, last = _arguments(node)
        parts.append((_symbol(node) == "+", last))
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


class _Expansion:
    """Expands operators by R's rules, which differ from formulaic's for intercepts, order and powers."""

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
            elif _symbol(part) in _BARS and allow_bars:
                self.change_groups(part, added == adding)
            else:
                is_sum = _symbol(part) in ("+", "-")
                new = self.sum(part, added == adding, allow_bars) if is_sum else self.product(part)
                removed = {frozenset(term) for term in new}
                terms = _distinct(terms + new) if added else [t for t in terms if frozenset(t) not in removed]
        return terms

    def product(self, node: Node) -> list[Term]:
        if isinstance(node, Token):
            variables = self.dot if node.token == "." else [_variable(node)]
            for variable in variables:
                self.appearance.setdefault(variable, len(self.appearance))
            return [(variable,) for variable in variables]
        symbol = _symbol(node)
        if symbol in ("+", "-"):
            return self.sum(node, True, allow_bars=False)
        if symbol in (*_BARS, "~"):
            raise _error(_first_token(node), "A group term must be added on its own in brackets, as in x + (1 | g)")
        left, right = self.product(_arguments(node)[0]), _arguments(node)[1]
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
            raise _error(_first_token(exponent), "The power of a term must be a positive whole number")
        if len(base) == 1 and len(base[0]) == 1 and exponent.token != "1":
            name = base[0][0].text
            raise _error(exponent, f"{name}^{exponent.token} would mean just {name}; write I({name}^{exponent.token})")
        terms = base
        for _ in range(min(int(exponent.token), len(base)) - 1):
            terms = _products(base, terms)
        return terms

    def change_groups(self, bar: Node, adding: bool) -> None:
        left, right = _arguments(bar)
        if not re.search(r"\([-+\s]*$", (_first_token(left).source or "")[: _first_token(left).source_start]):
            raise _error(_first_token(right), "A group term needs its own brackets, as in y ~ x + (1 | g)")
        effects = _Expansion(self.dot).linear_predictor(left)
        if not effects.intercept and not effects.terms:
            raise _error(_first_token(left), "This group term has neither an intercept nor a slope")
        for group in self.groupings(right):
            term = GroupTerm(effects, group, correlated=_symbol(bar) == "|")
            same = [old for old in self.groups if (old.effects, set(old.group)) == (effects, set(group))]
            if not adding and not same:
                raise _error(_first_token(left), "The formula has no such group term to remove")
            self.groups = [*self.groups, term] if adding else [old for old in self.groups if old not in same]

    def groupings(self, node: Node) -> list[Term]:
        """Named and ordered as lme4 does: a/b gives b:a, then a."""
        if isinstance(node, Token):
            return [(_variable(node),)]
        if _symbol(node) not in (":", "/"):
            raise _error(_first_token(node), "After the bar comes a column, a:b or a/b; give each factor its own term")
        left, right = map(self.groupings, _arguments(node))
        if _symbol(node) == "/":
            return [inner + left[0] for inner in right] + left
        return _products(left, right)
