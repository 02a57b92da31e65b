"""The polynomial structure of a design's columns: which numbers each one multiplies, and to what power."""

import ast
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

from stanglm.model.functions import SUMMARIES
from stanglm.model.matrices import Coding, Encoding

# These only move the origin or change the unit of their first argument.
_AFFINE = ("I", "scale", "center", "standardize", "as.numeric", "as.double")


@dataclass(frozen=True)
class Monomial:
    """A column's leading product. An atom is a column or a call that is no polynomial, such as `log(x)`."""

    factors: frozenset[str]
    degrees: Mapping[str, int]


def monomials(encoding: Encoding) -> tuple[Monomial, ...]:
    """One for each kept column."""
    found = []
    for term in encoding.terms:
        factors = frozenset(coding.variable.text for coding in term if coding.levels is not None)
        # The first variable of a term changes fastest along its columns.
        for parts in product(*map(_column_degrees, reversed(term))):
            found.append(Monomial(factors, dict(sum(parts, Counter()))))
    return tuple(found[column] for column in encoding.kept)


def _column_degrees(coding: Coding) -> list[Counter[str]]:
    tree, width = coding.variable.tree, len(coding.suffixes)
    if coding.levels is not None:
        return [Counter()] * width
    if width == 1:
        return [_degrees(tree)]
    match tree:
        case ast.Call(ast.Name("poly"), [x, *_]):
            return [_power(_degrees(x), degree + 1) for degree in range(width)]
        case ast.Call(ast.Name("cbind"), columns) if len(columns) == width:
            return [_degrees(column) for column in columns]
    return [Counter([ast.unparse(tree) + suffix]) for suffix in coding.suffixes]


def _power(degrees: Counter[str], exponent: int) -> Counter[str]:
    return Counter({atom: degree * exponent for atom, degree in degrees.items() if exponent})


def _degrees(node: ast.expr) -> Counter[str]:
    match node:
        case _ if _is_constant(node):
            return Counter()
        case ast.UnaryOp(ast.USub() | ast.UAdd(), operand):
            return _degrees(operand)
        case ast.Call(ast.Name(name), [x, *_]) if name in (*_AFFINE, "poly"):
            return _degrees(x)
        case ast.Call(ast.Name("[,"), [ast.Call(ast.Name(name), [x, *_]), ast.Constant(float(column))]) if name in (
            "scale",
            "poly",
        ):
            return _power(_degrees(x), int(column))
        case ast.Call(ast.Name("square"), [x]):
            return _power(_degrees(x), 2)
        case ast.Call(ast.Name("power"), [x, exponent]):
            return _degrees(ast.BinOp(x, ast.Pow(), exponent))
        case ast.BinOp(left, ast.Mult(), right):
            return _degrees(left) + _degrees(right)
        case ast.BinOp(left, ast.Div(), right) if _is_constant(right):
            return _degrees(left)
        case ast.BinOp(left, ast.Pow(), ast.Constant(float(exponent))) if exponent.is_integer():
            return _power(_degrees(left), int(exponent))
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            sides = _degrees(left), _degrees(right)
            # Where neither side leads, as in x + z, the sum is an atom of its own.
            if (leading := sides[0] | sides[1]) in sides:
                return leading
    return Counter([ast.unparse(node)])


def _is_constant(node: ast.expr) -> bool:
    match node:
        case ast.Constant() | ast.Name("pi"):
            return True
        case ast.Call(ast.Name(name), arguments):
            return name in (*SUMMARIES, "quantile") or (bool(arguments) and all(map(_is_constant, arguments)))
        case ast.UnaryOp(_, operand):
            return _is_constant(operand)
        case ast.BinOp(left, _, right):
            return _is_constant(left) and _is_constant(right)
    return False
