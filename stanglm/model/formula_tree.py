"""A formula's syntax tree, from formulaic's parser with lme4's bars added to its operators."""

import re
from typing import Any, TypeAlias

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.algos.tokens_to_ast import tokens_to_ast
from formulaic.parser.types import ASTNode, Operator, Token

from stanglm.errors import StanglmError
from stanglm.model import limits
from stanglm.model.syntax import Expression, column_expression, parse_expression

Node: TypeAlias = ASTNode | Token
BARS = ("|", "||")


class _BarResolver(DefaultOperatorResolver):
    @property
    def operators(self) -> list[Operator]:
        kept = [operator for operator in super().operators if operator.symbol not in ("|", ".")]
        return kept + [Operator(bar, arity=2, precedence=-50) for bar in BARS]


def sides_of(text: str) -> list[Node]:
    if not isinstance(text, str):
        raise StanglmError(f"The formula must be text, such as 'y ~ x + (1 | g)', not a {type(text).__name__}.")
    limits.check_formula(text)
    try:
        root = tokens_to_ast(tokens_of(text), _BarResolver())
    except FormulaicError as error:
        raise _located(text, error) from None
    if root is None or symbol_of(root) != "~" or len(arguments_of(root)) != 2:
        raise StanglmError(f"The formula {text!r} needs a response, a tilde and terms, as in y ~ x + (1 | g).")
    return arguments_of(root)


def tokens_of(text: str) -> list[Token]:
    tokens: list[Token] = []
    for token in tokenize(text):
        if token.kind is Token.Kind.CONTEXT and token.token in "[]":
            raise error_at(token, "Formulas take only round brackets")
        # formulaic joins adjacent operators, as in "||-1".
        is_joined = token.kind is Token.Kind.OPERATOR and token.token.startswith("||")
        tokens += token.split(r"\|\|", after=True) if is_joined else [token]
    return tokens


def error_at(token: Token, problem: str) -> StanglmError:
    start, line = token.source_start or 0, re.sub(r"\s", " ", token.source or "")
    return StanglmError(f"{problem}, at character {start + 1} of the formula:\n  {line}\n  {' ' * start}^")


def _located(text: str, error: FormulaicError) -> StanglmError:
    problem, _, marked = str(error).partition("\n\n")
    problem = problem.rstrip(".").replace("insuffient", "too few")
    if "context marker" in problem or "quote context" in problem:
        problem = "A bracket or quote has no partner"
    return error_at(Token(source=text, source_start=max(marked.find("⧛"), 0)), problem)


def symbol_of(node: Node) -> str:
    return node.operator.symbol if isinstance(node, ASTNode) else ""


def arguments_of(node: Any) -> list[Node]:
    return list(node.args)


def first_token(node: Node) -> Token:
    return node if isinstance(node, Token) else first_token(arguments_of(node)[0])


def variable_of(token: Token) -> Expression:
    if token.kind is Token.Kind.NAME or token.token == ".":
        return column_expression(token.token)
    if token.kind is Token.Kind.VALUE:
        raise error_at(token, f"{token.token} is not a column; put back-quotes round such a name, or arithmetic in I()")
    try:
        return parse_expression(token.token)
    except StanglmError as error:
        raise error_at(token, str(error).rstrip(".")) from None
