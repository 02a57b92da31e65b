"""What a formula meant to the release that wrote format 1, in today's language."""

from collections.abc import Collection

from stanglm.model.expressions import OVERRIDABLE_CONSTANTS
from stanglm.model.formula import parse_formula
from stanglm.model.grammar import PRECEDENCE, Node, parse
from stanglm.model.splines import FORMAT_1_BS
from stanglm.model.syntax import printed

_IN_CALLS = PRECEDENCE | {"%%": PRECEDENCE["*"], "%/%": PRECEDENCE["*"], "%in%": PRECEDENCE["=="]}
_AMONG_TERMS = PRECEDENCE | {"%in%": PRECEDENCE["*"], "unary -": PRECEDENCE["+"], "unary +": PRECEDENCE["+"]}
_SECOND_ARGUMENTS = {"relevel": "ref", "round": "digits", "log": "base"}


def format_1_meanings(formula: str, stored_columns: Collection[str]) -> dict[str, str]:
    meanings = {}
    if (grouped := _bracketed(parse(formula, _AMONG_TERMS))) != _bracketed(parse(formula)):
        meanings[formula] = grouped
    then, now = (_variables(parse(formula, precedence)) for precedence in (_IN_CALLS, PRECEDENCE))
    for start, node in now.items():
        if (old := _as_it_was_read(then[start])) != _as_it_was_read(node, rewrites=False):
            meanings[printed(node)] = old
    # A variable that was taken out again played no part, and was not stored.
    for variable in parse_formula(formula, meanings=meanings).removed:
        if not set(variable.names) <= {*stored_columns, *OVERRIDABLE_CONSTANTS}:
            meanings[variable.text] = "I(0)"
    return meanings


def _variables(root: Node) -> dict[int, Node]:
    """Those that are more than a column, by their place in the text."""
    found, waiting, right_starts = {}, [root], root.bare.arguments[1].start
    while waiting:
        node = waiting.pop()
        if node.symbol == "{" or (node.function == "trials" and node.start < right_starts):
            found[node.start] = node.arguments[0]
        elif node.symbol == "call":
            found[node.start] = node
        else:
            waiting += node.arguments
    return found


def _bracketed(node: Node) -> str:
    """The terms, with brackets about each product."""
    summands = []
    while node.symbol in ("+", "-") and len(node.arguments) == 2:  # a long sum would exhaust recursion
        summands.append(f" {node.symbol} {_bracketed(node.arguments[1])}")
        node = node.arguments[0]
    if node.symbol in ("call", "{") or not node.arguments:
        text = printed(node)
    else:
        parts = list(map(_bracketed, node.arguments))
        text = f" {node.symbol} ".join(parts) if len(parts) == 2 else node.symbol.strip("(") + parts[0]
        text = text if node.symbol in ("~", "|", "||") else f"({text})"
    return text + "".join(reversed(summands))


def _as_it_was_read(node: Node, rewrites: bool = True) -> str:
    """With brackets about each operation, and the functions that have changed spelt out."""
    parts = [_as_it_was_read(argument, rewrites) for argument in node.arguments]
    if node.symbol == "=":
        return f"{node.value} = {parts[0]}"
    if node.symbol == "call":
        return (rewrites and _rewritten(node, parts)) or f"{node.value}({', '.join(parts)})"
    if node.symbol == "(" or not parts:
        return parts[0] if parts else node.value
    return f"({f' {node.symbol} '.join(parts)})" if len(parts) == 2 else f"({node.symbol}{parts[0]})"


def _rewritten(call: Node, parts: list[str]) -> str | None:
    if call.value in ("bs", "trials"):
        return f"{FORMAT_1_BS if call.value == 'bs' else 'I'}({', '.join(parts)})"
    if call.value not in _SECOND_ARGUMENTS or len(parts) != 2:
        return None
    keyword = f"{_SECOND_ARGUMENTS[call.value]} = "
    first, second = reversed(parts) if parts[0].startswith(keyword) else parts
    x, second = first.removeprefix("x = "), second.removeprefix(keyword)
    if call.value == "relevel":
        return None if second[0] in "'\"" else f"relevel({x}, as.character({second}))"
    if call.value == "log":
        return f"(log({x}) / log({second}))"
    up, down = f"10^pmax(trunc({second}), 0)", f"10^pmax(-trunc({second}), 0)"
    return f"(round({x} * {up} / {down}) / {up} * {down})"
