"""A model's blocks, from its family and what was declared."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from stanglm.arrays import Array
from stanglm.model.blocks import Block, single_block
from stanglm.model.families import Family
from stanglm.model.families.links import ATANH, IDENTITY, LOG, Link
from stanglm.model.matrices import Encoding
from stanglm.model.monomials import monomials
from stanglm.model.observations import Observations
from stanglm.model.standardising import standardised_columns


def own_blocks(
    family: Family, observations: Observations, encodings: Mapping[str, Encoding], knows_sigma: bool
) -> list[Block]:
    """The family's own parameters in its order, and then any chance of a zero."""
    y, counts, blocks = observations.y, observations.trials * observations.weights, []

    def predictor(name: str, keyword: str, link: Link, start: float) -> Block:
        encoding = encodings[name]
        standard = standardised_columns(
            observations.predictors[name], monomials(encoding), encoding.constant_columns, counts
        )
        origin = start * encoding.constant_columns
        return Block(name, name, encoding.names, keyword, link, origin, standard.basis / standard.spreads, encoding)

    is_modelled = (y > 0) | (family.zeros != "hurdle") | (not y.any())
    for position, own in enumerate(family.own):
        start = own.start(y[is_modelled], observations.trials[is_modelled])
        if position == 0 and "dispersion" in encodings:
            blocks.append(predictor("dispersion", own.name, LOG, np.log(start)))
        elif own.name != "sigma" or not knows_sigma:
            blocks.append(single_block(own.name, LOG, start))
    if family.zeros:
        share = np.clip(np.average(y == 0, weights=observations.weights), 0.01, 0.99) / (
            1 if family.zeros == "hurdle" else 2
        )
        blocks.append(predictor(family.zeros, "zero", IDENTITY, np.log(share / (1 - share))))
    return blocks


def threshold_block(family: Family, observations: Observations, categories: Sequence[str], centre: Array) -> Block:
    counts = np.bincount(observations.y.astype(np.intp), observations.weights, len(categories))
    start = family.link.forward(np.cumsum(counts)[:-1] / counts.sum())
    labels = tuple(f"{lower}|{upper}" for lower, upper in pairwise(categories))
    basis = np.tri(len(start)) * np.append(1, np.diff(start))
    return Block(
        "threshold", "threshold", labels, "threshold", IDENTITY, np.full(len(start), start[0]), basis, centre=centre
    )


def correlation_block() -> Block:
    return single_block("ar", ATANH, 0.2)
