"""Conditional modes, and Laplace's approximation with its gradient. See "Laplace's approximation" in
docs/mathematics.md.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stanglm.arrays import Array
from stanglm.mle.design import Design
from stanglm.mle.information import Information
from stanglm.mle.precision import Factor
from stanglm.mle.value import LikelihoodValue
from stanglm.model.observations import RowLikelihood

_SAFE_STEP = 0.3  # in the linear predictor; where the likelihood is concave, Newton cannot overshoot by much within it
_LONGEST_STEP = 100


@dataclass(frozen=True, eq=False)
class Modes:
    rows: RowLikelihood
    u: Array
    eta: Array
    scores: Array
    weight_slopes: Array
    factor: Factor


@dataclass(frozen=True, eq=False)
class Integral:
    """The log of the integral over the effects, and its partial derivatives with the modes and weights held."""

    value: float
    eta_gradient: Array
    root_gradient: Array
    modes_gradient: Array
    weight_gradient: Array
    #: Each row's kernel under other own parameters, averaged as the integral averages it.
    mean_kernel: Callable[[RowLikelihood], Array]


class LaplaceLikelihood:
    def __init__(self, design: Design, start: Array | None = None) -> None:
        self.design = design
        # Only a starting point: the modes are solved to rounding error.
        self._last_modes = np.zeros(design.effect_count) if start is None else start
        self._last_constant: tuple[bytes, float, float] | None = None

    def constant(self, own: Array) -> tuple[float, float]:
        """The log-likelihood's, and how much is lost to rounding as large counts cancel against it."""
        if self._last_constant is None or self._last_constant[0] != own.tobytes():
            constants = self.design.own.rows(own).constant()
            total = constants.sum() + self.design.log_jacobian
            self._last_constant = own.tobytes(), total, 4e-16 * (np.abs(constants).sum() + np.abs(self.design.y).sum())
        return self._last_constant[1:]

    def __call__(self, root: Array, own: Array, beta: Array) -> LikelihoodValue:
        design, modes = self.design, self.modes(root, own, beta)
        factor, integral = modes.factor, self.integral(modes)
        # The modes move with the parameters, and the weights with the modes: equations (11) to (13).
        eta_gradient = integral.weight_gradient * modes.weight_slopes
        modes_gradient = integral.modes_gradient + design.times(root.T, design.Zt @ eta_gradient)
        adjoint = factor.solve(modes_gradient[:, None])[:, 0]
        score_gradient = design.Z @ design.times(root, adjoint)
        eta_gradient -= factor.information.weights * score_gradient
        root_gradient = design.outer(design.Zt @ eta_gradient, modes.u) + design.outer(
            design.Zt @ modes.scores, adjoint
        )

        def through_rows(rows: RowLikelihood) -> Array:
            scores, weights, _ = rows.derivatives(modes.eta)
            return (
                rows.constant()
                + integral.mean_kernel(rows)
                + score_gradient * scores
                + integral.weight_gradient * weights
            )

        constant, rounding = self.constant(own)
        return LikelihoodValue(
            loglik=constant + integral.value,
            beta=beta,
            own=own,
            modes=modes.u,
            factor=factor,
            root_gradient=integral.root_gradient + root_gradient,
            beta_gradient=design.X.T @ (integral.eta_gradient + eta_gradient),
            own_gradient=design.own.row_gradients(own, through_rows).sum(axis=0) if own.size else own,
            rounding=rounding + factor.slack,
        )

    def value(self, root: Array, own: Array, beta: Array) -> float:
        """The log-likelihood without its gradient."""
        return self.constant(own)[0] + self.log_integral(self.modes(root, own, beta))

    def log_integral(self, modes: Modes) -> float:
        return _penalised(modes.rows, modes.eta, modes.u) - modes.factor.log_determinant / 2

    def renew(self) -> None:
        """Forgets whatever was adapted to earlier parameters, before a move to distant ones."""

    def integral(self, modes: Modes) -> Integral:
        """Equation (10)."""
        root_gradient, weight_gradient = modes.factor.log_determinant_gradients(with_weights=True)
        totals = self.design.Zt @ modes.scores
        return Integral(
            value=self.log_integral(modes),
            eta_gradient=modes.scores,
            root_gradient=self.design.outer(totals, modes.u) - root_gradient / 2,
            # Zero at exact modes. With huge counts, keeping it cancels what rounding leaves in the scores.
            modes_gradient=self.design.times(modes.factor.root.T, totals) - modes.u,
            weight_gradient=-weight_gradient / 2,
            mean_kernel=lambda rows: rows.kernel(modes.eta),
        )

    def modes(self, root: Array, own: Array, beta: Array) -> Modes:
        return self.modes_of(self.design.own.rows(own), root, beta)

    def modes_of(self, rows: RowLikelihood, root: Array, beta: Array) -> Modes:
        try:
            return self._modes_from(self._last_modes, rows, root, beta)
        except FloatingPointError, np.linalg.LinAlgError:  # the last modes may have been those of a far point
            return self._modes_from(np.zeros(self.design.effect_count), rows, root, beta)

    def _modes_from(self, u: Array, rows: RowLikelihood, root: Array, beta: Array) -> Modes:
        design, last_size = self.design, np.inf
        safe_step = _SAFE_STEP if design.family.is_log_concave else 1e-4
        eta = design.offset + design.X @ beta + design.Z @ design.times(root, u)
        for _ in range(300):
            scores, weights, slopes = rows.derivatives(eta)
            information = Information(design, weights)
            try:
                factor = information.factor(root)
            except np.linalg.LinAlgError:  # where the likelihood is not concave, this step still climbs
                factor = information.positive.factor(root)
            step = factor.solve((design.times(root.T, design.Zt @ scores) - u)[:, None])[:, 0]
            size = np.abs(step).max(initial=0)
            if size < 1e-10 or last_size / 2 < size < 1e-6:  # small steps that stop shrinking are rounding
                self._last_modes = u
                return Modes(rows, u, eta, scores, slopes, factor)
            eta_step = design.Z @ design.times(root, step)
            if not np.isfinite(reach := np.abs(eta_step).max()):
                break
            if reach > safe_step:
                share = min(1, _LONGEST_STEP / reach)
                step, eta_step, reach = step * share, eta_step * share, reach * share
                here = _penalised(rows, eta, u)
                while reach > safe_step and not _penalised(rows, eta + eta_step, u + step) >= here:
                    step, eta_step, reach = step / 2, eta_step / 2, reach / 2
            u, eta, last_size = u + step, eta + eta_step, size
        raise FloatingPointError("the conditional modes did not converge")


def _penalised(rows: RowLikelihood, eta: Array, u: Array) -> float:
    return float(rows.kernel(eta).sum() - u @ u / 2)
