"""lme4 formulas: a response, fixed terms, offsets and group terms."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from formulaic.parser.types import Token

from stanglm.errors import StanglmError
from stanglm.model.formula_tree import (
    Node,
    arguments_of,
    error_at,
    first_token,
    sides_of,
    symbol_of,
    tokens_of,
    variable_of,
)
from stanglm.model.syntax import Expression, column_expression
from stanglm.model.terms import Expansion, GroupTerm, Term, Terms

_DOT_OR_QUOTE = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|(?<![\w.])\.(?![\w.])""")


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


def parse_formula(text: str, columns: Sequence[str] = ()) -> Formula:
    """`columns` are what a dot stands for."""
    left, right = sides_of(text)
    response, trials = _outcome(left)
    used = [*response.names, *(trials.names if trials else [])]
    expansion = Expansion([column_expression(name) for name in columns if name not in used])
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
    sides_of(text)
    old_tilde, tilde = (next(t.source_start or 0 for t in tokens_of(f) if t.token[0] == "~") for f in (old.text, text))
    left, right = old.text[:old_tilde].strip(), old.text[old_tilde + 1 :].strip()
    for start in reversed([match.start() for match in _DOT_OR_QUOTE.finditer(text) if match[0] == "."]):
        stands_alone = re.match(r"~\s*\.\s*($|[+-])", text[tilde:]) and not text[tilde + 1 : start].strip()
        text = text[:start] + (left if start < tilde else right if stands_alone else f"({right})") + text[start + 1 :]
    return text


def _outcome(node: Node) -> tuple[Expression, Expression | None]:
    if isinstance(node, Token):
        return variable_of(node), None
    if symbol_of(node) == "|":
        response, trials = arguments_of(node)
        if isinstance(response, Token) and isinstance(trials, Token) and variable_of(trials).function == "trials":
            return variable_of(response), variable_of(trials)
    raise error_at(first_token(node), "The response must be y, I(arithmetic), cbind(yes, no) or yes | trials(n)")


def _is_offset(term: Term) -> bool:
    return len(term) == 1 and term[0].function == "offset"
