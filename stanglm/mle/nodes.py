"""How many quadrature nodes each tier needs."""

from collections.abc import Callable

from stanglm.mle.design import Design
from stanglm.mle.quadrature import node_count

Nodes = tuple[int, ...]

LADDER = (3, 5, 7, 10, 14, 19, 26, 36, 50, 70, 100, 140, 200)
#: Rows times nodes in one evaluation.
MOST_CELLS = 40_000_000
#: Nodes for one row. Past it the search has so many parameters that even small data would take minutes.
MOST_NODES = 4000


def is_affordable(design: Design, nodes: Nodes, allowance: float = 1) -> bool:
    return node_count(design, nodes) <= min(MOST_CELLS / len(design.y), MOST_NODES) * allowance


def fewest_nodes(design: Design) -> Nodes:
    return (LADDER[0],) * len(design.tiers)


def finer_nodes(nodes: Nodes) -> Nodes:
    return tuple(next((more for more in LADDER if more > count), count) for count in nodes)


def add_nodes[Outcome](
    design: Design, nodes: Nodes, compute: Callable[[Nodes], Outcome], agree: Callable[[Outcome, Outcome], bool]
) -> tuple[Nodes, Outcome, bool]:
    """Raises each tier's nodes until the next count agrees, and says whether every tier got that far.

    A tier with one node keeps it.
    """
    outcome, is_settled = compute(nodes), True
    for depth in [depth for depth, count in enumerate(nodes) if count > 1]:
        for count in (count for count in LADDER if count > nodes[depth]):
            more = (*nodes[:depth], count, *nodes[depth + 1 :])
            # A check is made once, and so may cost more than a count that the optimiser must then live with.
            if is_affordable(design, more, allowance=3) and agree(outcome, finer := compute(more)):
                break
            if not is_affordable(design, more):
                is_settled = False
                break
            nodes, outcome = more, finer
        else:
            is_settled = False
    return nodes, outcome, is_settled
