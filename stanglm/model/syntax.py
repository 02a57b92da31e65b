"""R expressions such as `I(age^2)`: their printed form, and the tree that is interpreted."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from stanglm.errors import StanglmError
from stanglm.model.grammar import Node, parse

CONSTANTS = {"TRUE": True, "FALSE": False, "True": True, "False": False}
_UNARY = {"-": ast.USub, "+": ast.UAdd, "!": ast.Not}
_ARITHMETIC = {
    "+": ast.Add,
    "-": ast.Sub,
    "*": ast.Mult,
    "/": ast.Div,
    "^": ast.Pow,
    "%%": ast.Mod,
    "%/%": ast.FloorDiv,
}
_LOGIC = {"&": ast.And, "|": ast.Or}
_COMPARISONS = {"<": ast.Lt, "<=": ast.LtE, ">": ast.Gt, ">=": ast.GtE, "==": ast.Eq, "!=": ast.NotEq, "%in%": ast.In}
_PRINTED_WITHOUT_SPACES = ("/", "^", ":", "%%", "%/%")
_NUMPY_NAMES = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"ceil": "ceiling", "maximum": "pmax", "minimum": "pmin", "where": "ifelse", "absolute": "abs"},
    # NumPy divides these by n, and R by n - 1.
    **{"var": "np.var", "std": "np.std"},
}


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
    return expression_of(parse(source))


def expression_of(node: Node, meanings: Mapping[str, str] | None = None) -> Expression:
    """`meanings` gives some texts the values of others. The tree is only ever interpreted, never executed."""
    try:
        text = printed(node.arguments[0] if node.symbol == "{" else node)
        return Expression(text, _tree(parse(meanings[text]) if meanings and text in meanings else node))
    except RecursionError:
        raise StanglmError(f"Too many operators in one expression of {node.source[:40]}...") from None


def printed(node: Node) -> str:
    parts = list(map(printed, node.arguments))
    match node.symbol:
        case "name":
            return node.value if node.value in CONSTANTS else _printed_name(node.value)
        case "number":
            return f"{float(node.value):.15g}"
        case "text":
            return f'"{node.value[1:-1]}"'
        case "call":
            return f"{_printed_name(node.value)}({', '.join(parts)})"
        case "[,":
            return f"{parts[0]}[, {parts[1]}]"
        case "=":
            return f"{_printed_name(node.value)} = {parts[0]}"
        case "(" | "[" | "{":
            return node.symbol + ", ".join(parts) + {"(": ")", "[": "]", "{": "}"}[node.symbol]
    if len(parts) == 1:
        return node.symbol + parts[0]
    return (node.symbol if node.symbol in _PRINTED_WITHOUT_SPACES else f" {node.symbol} ").join(parts)


def _printed_name(word: str) -> str:
    return word if "::" in word else quote(word.strip("`"))


def _name(word: str) -> str:
    return word.strip("`") if word.startswith("`") else word.rpartition(":")[2]


def _tree(node: Node) -> ast.expr:
    symbol = node.symbol
    if symbol == "name":
        if node.value in CONSTANTS:
            return ast.Constant(CONSTANTS[node.value])
        return ast.Name({"np.pi": "pi", "np.inf": "Inf"}.get(node.value) or _name(node.value))
    if symbol in ("number", "text"):
        return ast.Constant(min(float(node.value), 1e308) if symbol == "number" else node.value[1:-1])
    if symbol in ("call", "[", "[,", ":"):
        return _call(node)
    parts = list(map(_tree, node.arguments))
    if symbol in ("(", "{"):
        return parts[0]
    if symbol in _UNARY and len(parts) == 1:
        return ast.UnaryOp(_UNARY[symbol](), parts[0])
    if symbol in _ARITHMETIC:
        return ast.BinOp(parts[0], _ARITHMETIC[symbol](), parts[1])
    if symbol in _LOGIC:
        return ast.BoolOp(_LOGIC[symbol](), parts)
    if symbol in _COMPARISONS:
        return ast.Compare(parts[0], [_COMPARISONS[symbol]()], parts[1:])
    raise node.error(f"{symbol} has no meaning inside an expression{'; write |' if symbol == '||' else ''}")


def _call(node: Node) -> ast.expr:
    name = {"[": "c", "[,": "[,", ":": ":"}.get(node.symbol) or _name(node.value)
    if (plain := re.sub(r"^(np|numpy|math)\.", "", name)) != name:
        name = _NUMPY_NAMES.get(plain, plain)
    arguments = [_tree(argument) for argument in node.arguments if argument.symbol != "="]
    named = [(_name(a.value), _tree(a.arguments[0])) for a in node.arguments if a.symbol == "="]
    if len(keywords := dict(named)) < len(named):
        raise node.error(f"{name}() is given an argument twice")
    match name, arguments:
        case "Q", [ast.Constant(str(column))]:
            return ast.Name(column)
        case "C", [_, ast.Name(coding), *_]:
            arguments[1] = ast.Constant(coding)
    # These name a function or a coding, and so are not looked up among the columns.
    for key, value in keywords.items():
        if key in ("FUN", "contr", "contrast") and isinstance(value, ast.Name):
            keywords[key] = ast.Constant(value.id)
    return ast.Call(ast.Name(name), arguments, [ast.keyword(key, value) for key, value in keywords.items()])
