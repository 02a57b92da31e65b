"""R expressions such as `I(age^2)`: their printed form, and their syntax tree."""

import ast
import re
from dataclasses import dataclass, field

from stanglm.errors import StanglmError

_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)L?
    |(?P<name>`[^`]+`|(?:[^\W\d]|\.)[\w.]*)
    |(?P<text>"[^"]*"|'[^']*')
    |(?P<operator>%in%|%%|%/%|\*\*|[<>=!]=|[-+*/^<>=!&|(),]))""",
    re.VERBOSE,
)
_PYTHON_OPERATORS = {"^": "**", "&": "and", "|": "or", "!": "not", "%%": "%", "%/%": "//", "%in%": "in"}
_PRINTED_WITH_SPACES = {"+", "-", "*", "<", ">", "<=", ">=", "==", "!=", "=", "&", "|", "%in%"}
CONSTANTS = {"TRUE": True, "FALSE": False, "True": True, "False": False}


@dataclass(frozen=True)
class Expression:
    """One variable of a formula: a column, or a call on columns. `text` is how R prints it."""

    text: str
    tree: ast.expr = field(compare=False, repr=False)

    @property
    def column(self) -> str | None:
        return self.tree.id if isinstance(self.tree, ast.Name) else None

    @property
    def function(self) -> str | None:
        return self.tree.func.id if isinstance(self.tree, ast.Call) and isinstance(self.tree.func, ast.Name) else None

    @property
    def label(self) -> str:
        return self.column or self.text

    @property
    def names(self) -> list[str]:
        """The names it looks up, functions aside."""
        called = [node.func for node in ast.walk(self.tree) if isinstance(node, ast.Call)]
        return [node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name) and node not in called]


def quote(name: str) -> str:
    is_plain = re.fullmatch(r"(?:[^\W\d]|\.(?!\d|$))[\w.]*", name) and name not in CONSTANTS
    return name if is_plain else f"`{name}`"


def column_expression(name: str) -> Expression:
    return Expression(quote(name), ast.Name(name))


def parse_expression(source: str) -> Expression:
    """Respell R's tokens for Python's parser. The tree is only ever interpreted, never executed."""
    printed, python = "", []
    names: dict[str, str] = {}
    position, after_operand = 0, False
    while source[position:].strip():
        match = _TOKEN.match(source, position)
        if match is None or match.lastgroup is None:
            raise StanglmError(f"Cannot read {source[position:].strip()[0]!r} in {source}.")
        kind, token, position = match.lastgroup, match[match.lastgroup], match.end()
        if kind == "operator":
            token = token.replace("**", "^")
            python.append(_PYTHON_OPERATORS.get(token, token))
            token = f" {token} " if after_operand and token in _PRINTED_WITH_SPACES else token.replace(",", ", ")
        elif kind == "number":
            python.append(repr(min(float(token), 1e308)))
            token = f"{float(token):.15g}"
        elif kind == "text":
            python.append(repr(token[1:-1]))
            token = f'"{token[1:-1]}"'
        elif token in CONSTANTS:
            python.append(repr(CONSTANTS[token]))
        else:
            python.append(f"name{len(names)}")
            names[python[-1]] = token.strip("`")
            token = quote(token.strip("`"))
        printed += token
        after_operand = kind != "operator" or token == ")"
    try:
        tree = ast.parse(" ".join(python), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise StanglmError(f"{source} is not a valid expression.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names[node.id]
        elif isinstance(node, ast.keyword) and node.arg:
            node.arg = names[node.arg]
    return Expression(printed, tree)
