"""A formula written in terms of an older one, as in R's update()."""

import re

from stanglm.model.formula import Formula, parse_formula, sides_of
from stanglm.model.grammar import tokens_of
from stanglm.model.syntax import Expression, printed
from stanglm.model.terms import Term, Terms


def updated_formula(old: Formula, text: str) -> str:
    """A dot on either side of the tilde stands for that side of the old formula."""
    text = f". {text.strip()}" if str(text).strip().startswith("~") else text
    sides_of(text)
    left, _, right = (part.strip() for part in _split(_without_comments(old.text)))
    tilde, is_plain_response = len(_split(text)[0]), not sides_of(old.text)[0].arguments or old.response.function
    dots = [token.start for token in tokens_of(text) if (token.symbol, token.value) == ("name", ".")]
    for start in reversed(dots):
        if start < tilde:
            stands_alone = is_plain_response or old.additions or text[:tilde].strip() == "."
        else:
            stands_alone = bool(re.match(r"~\s*\.\s*($|[+-])", text[tilde:])) and not text[tilde + 1 : start].strip()
        side = left if start < tilde else right
        text = text[:start] + (side if stands_alone else f"({side})") + text[start + 1 :]
    if not any(start > tilde for start in dots):
        return text
    # A variable that is taken out must not go on costing the rows in which it is missing.
    new = parse_formula(text, old.names)
    return _spelt_out(new) if set(new.removed) - set(old.removed) else text


def _without_comments(text: str) -> str:
    return re.sub(r"""(`[^`]*`|"[^"]*"|'[^']*')|#.*""", lambda match: match[1] or "", text)


def _split(text: str) -> tuple[str, str, str]:
    tilde = next(token.start for token in tokens_of(text) if token.symbol == "~")
    return text[:tilde], "~", text[tilde + 1 :]


def _spelt_out(formula: Formula) -> str:
    parts = _summands(formula.fixed, "1" if not formula.fixed.terms else None)
    parts += [offset.text for offset in formula.offsets]
    for term in formula.groups:
        effects = " + ".join(_summands(term.effects, "1"))
        parts.append(f"({effects} {'|' if term.correlated else '||'} {_product(term.group)})")
    if formula.autoregression:
        parts.append(f"ar({formula.autoregression[0].text}, {_product(formula.autoregression[1])})")
    return f"{printed(sides_of(formula.text)[0])} ~ {' + '.join(parts)}"


def _summands(terms: Terms, intercept: str | None) -> list[str]:
    return [*filter(None, [intercept if terms.intercept else "0"]), *map(_product, terms.terms)]


def _product(term: Term) -> str:
    return ":".join(map(_as_term, term))


def _as_term(variable: Expression) -> str:
    return variable.text if variable.column or variable.function else f"({variable.text})"
