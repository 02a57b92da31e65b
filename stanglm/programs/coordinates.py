"""The tuned programs' unconstrained parameters, and the priors' density on them.

theta holds the log SDs of Lambda's rows, then the design's `own`, then atanh of the canonical partial correlations.
See "The sampler's coordinates" in docs/mathematics.md.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stanglm.arrays import Array, slices
from stanglm.mle.design import Design
from stanglm.model.distributions import Distribution
from stanglm.model.priors import Priors


def correlation_root(partials: Array) -> Array:
    """The Cholesky factor of the correlation matrix with these partial correlations below the diagonal."""
    identity = np.eye(len(partials))[:, :, None]
    unexplained = np.sqrt(1 - partials**2)
    return (partials + identity) * np.cumprod(unexplained, axis=1) / unexplained


def lkj_powers(width: int, eta: float) -> Array:
    """Under LKJ, (1 + r) / 2 is Beta(a, a) for each partial correlation r (Lewandowski and others, 2009)."""
    return np.tri(width, k=-1) * (eta + (width - 2 - np.arange(width)) / 2)


class _Kernels:
    """Normal and Student priors as -weight * s - power * log1p(s), where s = (value * inverse_scale + shift)^2."""

    def __init__(self, distributions: Sequence[Distribution]) -> None:
        rows = []
        for distribution in distributions:
            if distribution.name == "lognormal":  # whose value is taken to be a log
                distribution = Distribution("normal", distribution.arguments)
            named = distribution.named
            freedom = named.get("df", 1)
            inverse_scale = 1 / (named["scale"] * np.sqrt(freedom)) if "location" in named else 0
            weight, power = (0.5, 0) if distribution.name == "normal" else (0, (freedom + 1) / 2)
            rows.append((inverse_scale, -named.get("location", 0) * inverse_scale, weight, power))
        self.inverse_scale, self.shift, self.weight, self.power = np.array(rows, dtype=float).reshape(-1, 4).T

    def log_density(self, scaled: Array) -> Array:
        squares = (scaled + self.shift[:, None]) ** 2
        return -self.weight @ squares - self.power @ np.log1p(squares)

    def data(self, name: str) -> dict[str, Array]:
        parts = {"prior_shift": self.shift, "normal_weight": self.weight, "student_power": self.power}
        parts |= {"has_normal": self.weight.any() * 1, "has_student": self.power.any() * 1}
        return {f"{name}_{part}": value for part, value in parts.items()}


class _OwnPrior:
    """For the blocks but a relative sigma, which stands with the SDs. `inner` is as in `Block`."""

    def __init__(self, design: Design, priors: Priors) -> None:
        blocks = design.own.blocks[design.own.is_relative :]
        used = [prior.used for block in blocks for prior in priors.own[block.name].priors]
        self.kernels, size = _Kernels(used), len(used)
        self.is_gap = design.own.is_gap[design.own.is_relative :].astype(float)
        self.prior_map, self.prior_scale = np.zeros((size, size)), np.zeros(size)
        self.is_positive, self.power, self.rate = np.zeros(size), self.is_gap.copy(), np.zeros(size)
        #: The correlation of residuals comes last, if there is one, and this is its atanh at zero.
        self.ar_origin = blocks[-1].origin[0] if design.model.series else None
        for block, places in zip(blocks, slices([block.size for block in blocks])):
            named, inverse_scale = used[places.start].named, self.kernels.inverse_scale[places]
            if block.name == "ar":
                self.prior_scale[places] = inverse_scale
            elif block.is_single and "log_scale" not in named:
                self.is_positive[places], self.power[places] = 1, named.get("shape", 1)
                self.prior_scale[places], self.rate[places] = np.exp(block.origin) * [
                    inverse_scale,
                    [named.get("rate", 0)],
                ]
            else:
                to_prior = inverse_scale[:, None] * priors.own[block.name].combinations
                self.prior_map[places, places] = to_prior @ block.basis
                self.kernels.shift[places] += to_prior @ block.origin

    def log_density(self, own: Array) -> Array:
        is_gap = self.is_gap[:, None]
        inner, bent = (1 - is_gap) * own + is_gap * np.exp(is_gap * own), np.exp(self.is_positive[:, None] * own)
        total = self.power @ own - self.rate @ bent
        if self.ar_origin is not None:
            bent[-1] = np.tanh(self.ar_origin + own[-1])
            total = total + np.log(1 - bent[-1] ** 2)
        return total + self.kernels.log_density(self.prior_map @ inner + self.prior_scale[:, None] * bent)

    def data(self) -> dict[str, Any]:
        parts = {
            f"own_{name}": getattr(self, name)
            for name in ("is_gap", "is_positive", "prior_map", "prior_scale", "power", "rate")
        }
        is_last = (np.arange(len(self.power)) == len(self.power) - 1).astype(float)
        return (
            {"O": len(self.power), "ar_origin": self.ar_origin or 0.0, "own_is_ar": is_last}
            | parts
            | self.kernels.data("own")
        )


class Coordinates:
    def __init__(self, design: Design, priors: Priors) -> None:
        self.design, width = design, design.width
        self.sd_count, self.own = width + design.own.is_relative, slice(width, width + design.own.size)
        self.own_prior = _OwnPrior(design, priors)
        self.beta_kernels = _Kernels([prior.used for prior in priors.coefficients.priors])
        to_prior = self.beta_kernels.inverse_scale[:, None] * priors.coefficients.combinations
        self.beta_prior_map = to_prior @ design.to_beta
        self.beta_kernels.shift += to_prior @ design.beta_origin

        by_column = [priors.covariances[tier.group] for tier in design.tiers for _ in range(tier.width)]
        sds = [prior.used for tier in design.tiers for prior in priors.covariances[tier.group].spreads]
        units = np.full(width, design.unit)
        if design.own.is_relative:
            sds.append(priors.own["sigma"].priors[0].used)
            units = np.append(units, np.exp(design.own.blocks[0].origin))
        self.sd_kernels = _Kernels(sds)
        self.sd_prior_map = self.sd_kernels.inverse_scale * units
        # A power of one is the Jacobian of the log.
        self.sd_power = np.array([sd.named.get("shape", 1) for sd in sds], dtype=float)
        self.sd_rate = np.array([sd.named.get("rate", 0) for sd in sds], dtype=float) * units
        self.block_columns = np.zeros((len(design.blocks), width))
        self.trace_power, self.trace_rate = np.zeros((2, len(design.blocks)))
        self.lkj_power = np.zeros((width, width))
        for number, block in enumerate(design.blocks):
            prior, size = by_column[block.start], block.stop - block.start
            self.block_columns[number, block] = 1
            self.lkj_power[block, block] = lkj_powers(size, prior.correlation.used.named["eta"])
            if prior.is_decov and size == 1:  # a gamma prior on the SD
                shape, scale = prior.spreads[0].used.arguments[2:]
                self.sd_power[block], self.sd_rate[block] = shape, design.unit / scale
            elif prior.is_decov:
                # Equation (21).
                _, concentration, shape, scale = prior.spreads[0].used.arguments
                self.sd_power[block] = 2 * concentration
                self.trace_power[number] = shape / 2 - size * concentration
                self.trace_rate[number] = design.unit / (scale * np.sqrt(size))
        self.correlation_at = np.nonzero(self.lkj_power)
        self.size = self.own.stop + len(self.correlation_at[0])

    def _partials(self, theta: Array) -> Array:
        partials = np.zeros((*self.lkj_power.shape, theta.shape[1]), dtype=theta.dtype)
        partials[self.correlation_at] = np.tanh(theta[self.own.stop :])
        return partials

    def root(self, theta: Array) -> Array:
        """Lambda for each column of theta."""
        return np.exp(theta[: self.design.width, None]) * correlation_root(self._partials(theta))

    def theta(self, root: Array, own: Array) -> Array:
        """The inverse of `root`. A singular Lambda is moved just off the boundary."""
        lower = np.linalg.cholesky(root @ root.T + 1e-12 * np.eye(len(root)))
        unexplained = np.sqrt(np.cumsum(lower[:, ::-1] ** 2, axis=1)[:, ::-1])
        partials = lower[self.correlation_at] / unexplained[self.correlation_at]
        return np.concatenate([np.log(unexplained[:, 0]), own, np.arctanh(np.clip(partials, -1 + 1e-10, 1 - 1e-10))])

    def sigma(self, theta: Array) -> Array:
        return self.design.own.sigma(theta[self.own])

    def theta_log_prior(self, theta: Array) -> Array:
        log_sds = theta[: self.sd_count]
        sds = np.exp(log_sds)
        traces = self.block_columns @ sds[: self.design.width] ** 2
        return (
            self.sd_kernels.log_density(self.sd_prior_map[:, None] * sds)
            + self.own_prior.log_density(theta[self.sd_count : self.own.stop])
            + (self.sd_power @ log_sds - self.sd_rate @ sds)
            + (self.trace_power @ np.log(traces) - self.trace_rate @ np.sqrt(traces))
            - 2 * self.lkj_power[self.correlation_at] @ np.log(np.cosh(theta[self.own.stop :]))
        )

    def log_prior(self, theta: Array, beta: Array) -> Array:
        return self.theta_log_prior(theta) + self.beta_kernels.log_density(self.beta_prior_map @ beta)

    def beta_log_prior(self, beta: Array) -> tuple[float, Array, Array]:
        """With its gradient, and the precision of the normal prior that has the same gradient here."""
        kernels, scaled = self.beta_kernels, self.beta_prior_map @ beta
        precisions = 2 * (kernels.weight + kernels.power / (1 + (scaled + kernels.shift) ** 2))
        weighted = self.beta_prior_map.T * precisions
        return float(kernels.log_density(scaled[:, None])[0]), -weighted @ (scaled + kernels.shift), precisions

    def data(self) -> dict[str, Any]:
        correlation_at = np.ones(self.lkj_power.shape, dtype=int)
        correlation_at[self.correlation_at] = np.arange(self.own.stop, self.size) + 1
        names = "beta_prior_map sd_prior_map sd_power sd_rate block_columns trace_power trace_rate lkj_power"
        return {
            "K": len(self.beta_prior_map),
            "S": self.sd_count,
            "D": self.size,
            "C": self.design.width,
            "T": len(self.design.blocks),
            "correlation_at": correlation_at.T,
            "is_correlation": np.sign(self.lkj_power),
            **{name: getattr(self, name) for name in names.split()},
            **self.beta_kernels.data("beta"),
            **self.sd_kernels.data("sd"),
            **self.own_prior.data(),
        }
