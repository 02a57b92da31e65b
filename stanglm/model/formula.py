"""lme4 formulas: a response with its additions, fixed terms, offsets, group terms and ar()."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from stanglm.errors import StanglmError
from stanglm.model.grammar import Node, parse, tokens_of
from stanglm.model.syntax import Expression, column_expression, expression_of, printed
from stanglm.model.terms import Expansion, GroupTerm, Term, Terms, summands, variable_of
from stanglm.model.vocabulary import require_known_functions

ADDITIONS = ("trials", "weights", "precision", "se")


@dataclass(frozen=True)
class Formula:
    text: str
    response: Expression
    #: What follows the response's bar. Each prints as `trials(n)`, and has the values of `n`.
    additions: Mapping[str, Expression]
    fixed: Terms
    offsets: Term
    groups: tuple[GroupTerm, ...]
    #: The time, and the variables whose combinations are the series.
    autoregression: tuple[Expression, Term] | None
    #: Variables that are named but in no term, as z in `x + z - z`. A row still needs them.
    removed: Term
    #: The dispersion, zero_inflation and hurdle formulas.
    others: Mapping[str, Terms] = field(default_factory=dict)

    @property
    def trials(self) -> Expression | None:
        return self.additions.get("trials")

    @property
    def outcome_names(self) -> list[str]:
        return _names([self.response, *self.additions.values()])

    @property
    def predictors(self) -> list[Expression]:
        """The variables of the fixed terms, of the effects that vary and of the other formulas."""
        parts = [self.fixed, *(group.effects for group in self.groups), *self.others.values()]
        terms = [term for part in parts for term in part.terms]
        return list(dict.fromkeys(variable for term in terms for variable in term))

    @property
    def predictor_names(self) -> list[str]:
        return _names([*self.predictors, *self.offsets])

    @property
    def group_names(self) -> list[str]:
        series = self.autoregression[1] if self.autoregression else ()
        return _names([*(variable for group in self.groups for variable in group.group), *series])

    @property
    def measured_names(self) -> list[str]:
        """The columns that may hold numbers. The others only label groups."""
        time = self.autoregression[0].names if self.autoregression else []
        return list(dict.fromkeys([*self.outcome_names, *self.predictor_names, *time]))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.measured_names, *self.group_names, *_names(self.removed)]))


def _names(variables: Sequence[Expression]) -> list[str]:
    return list(dict.fromkeys(name for variable in variables for name in variable.names))


def sides_of(text: str) -> tuple[Node, ...]:
    if not isinstance(text, str):
        raise StanglmError(f"The formula must be text, such as 'y ~ x + (1 | g)', not a {type(text).__name__}.")
    root = parse(text).bare if text.strip() else None
    if root is None or root.symbol != "~" or len(root.arguments) != 2:
        raise StanglmError(f"The formula {text!r} needs a response, a tilde and terms, as in y ~ x + (1 | g).")
    return root.arguments


def parse_formula(text: str, columns: Sequence[str] = (), meanings: Mapping[str, str] | None = None) -> Formula:
    """`columns` are what a dot stands for. `meanings` are those of `Spec`."""
    meanings = meanings or {}
    left, right = sides_of(meanings.get(text, text) if meanings else text)
    response, additions = _outcome(left, meanings)
    used = _names([response, *additions.values()])
    expansion = Expansion([column_expression(name) for name in columns if name not in used], meanings)
    fixed = expansion.linear_predictor(right, allow_bars=True)
    if (response,) in fixed.terms:
        raise StanglmError(f"The response {response.text} is also among the predictors.")
    in_terms = {variable for term in fixed.terms for variable in term}
    removed = tuple(variable for variable in expansion.appearance if variable not in in_terms)
    offsets = tuple(term[0] for term in fixed.terms if _is_offset(term))
    fixed = Terms(fixed.intercept, tuple(term for term in fixed.terms if not _is_offset(term)))
    groups = tuple(expansion.groups)
    formula = Formula(text.strip(), response, additions, fixed, offsets, groups, expansion.autoregression, removed)
    if any(variable.function == "offset" for variable in formula.predictors):
        raise StanglmError("offset() must stand alone among the fixed terms, as in y ~ x + offset(log(t)).")
    return formula


def parse_predictor(text: str) -> Terms:
    """A one-sided formula of fixed terms, such as "~ mined"."""
    root = parse(text).bare if isinstance(text, str) and text.strip() else None
    if root is None or root.symbol != "~" or len(root.arguments) != 1:
        raise StanglmError(f"{text!r} must be a tilde and terms with no response, such as '~ x' or '~ 1'.")
    if any((token.symbol, token.value) == ("name", ".") for token in tokens_of(text)):
        raise StanglmError(f"A dot has no meaning in {text!r}. Name the terms.")
    expansion = Expansion([], {})
    terms = expansion.linear_predictor(root.arguments[0], allow_bars=True)
    if expansion.groups or expansion.autoregression:
        raise StanglmError(f"{text!r} can have only fixed terms: group terms and ar() belong to the main formula.")
    if any(variable.function == "offset" for term in terms.terms for variable in term):
        raise StanglmError(f"{text!r} cannot have an offset: only the main formula's mean takes one.")
    if not terms.intercept and not terms.terms:
        raise StanglmError(f"{text!r} has neither an intercept nor a term.")
    return terms


def _outcome(node: Node, meanings: Mapping[str, str]) -> tuple[Expression, dict[str, Expression]]:
    inner = node.bare
    if inner.symbol != "|" or (inner is not node and inner.arguments[1].function not in ADDITIONS):
        return variable_of(node, meanings), {}
    additions: dict[str, Expression] = {}
    for added, call in summands(inner.arguments[1]):
        kind = call.function or ""
        if not added or kind not in ADDITIONS or len(call.arguments) != 1 or call.arguments[0].symbol == "=":
            raise call.error("After the response's bar come trials(n), weights(w), precision(w) or se(s), joined by +")
        if kind in additions:
            raise call.error(f"{kind}() is given twice")
        require_known_functions(values := expression_of(call.arguments[0], meanings))
        additions[kind] = Expression(printed(call), values.tree)
    return variable_of(inner.arguments[0], meanings), additions


def _is_offset(term: Term) -> bool:
    return len(term) == 1 and term[0].function == "offset"
