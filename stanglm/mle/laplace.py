"""Conditional modes, and Laplace's approximation with its exact gradient."""

from dataclasses import dataclass

import numpy as np

from stanglm.arrays import Array
from stanglm.mle.design import Design
from stanglm.mle.precision import Factor, Information
from stanglm.mle.value import LikelihoodValue

_SAFE_STEP = 0.3  # in the linear predictor; Newton's method cannot overshoot by much within it


@dataclass(frozen=True, eq=False)
class Modes:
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


class LaplaceLikelihood:
    def __init__(self, design: Design, start: Array | None = None) -> None:
        self.design = design
        constants = design.family.constant(design.model.y, design.model.trials)
        self.constant = float(constants.sum())
        #: How much of the log-likelihood is lost to rounding, as large counts cancel against the constant.
        self.rounding = 4e-16 * float(np.abs(constants).sum() + design.y.sum())
        # Only a starting point: the modes are solved to rounding error, so no result depends on it.
        self._last_modes = np.zeros(design.effect_count) if start is None else start

    def __call__(self, root: Array, beta: Array, sigma: float = 1.0) -> LikelihoodValue:
        design, modes = self.design, self.modes(root, beta)
        factor, integral = modes.factor, self.integral(modes)
        # The modes move with the parameters, and the weights with the modes.
        eta_gradient = integral.weight_gradient * modes.weight_slopes
        modes_gradient = integral.modes_gradient + design.times(root.T, design.Zt @ eta_gradient)
        adjoint = factor.solve(modes_gradient[:, None])[:, 0]
        eta_gradient -= factor.information.weights * (design.Z @ design.times(root, adjoint))
        root_gradient = design.outer(design.Zt @ eta_gradient, modes.u) + design.outer(
            design.Zt @ modes.scores, adjoint
        )
        return LikelihoodValue(
            loglik=self.constant + integral.value,
            beta=beta,
            sigma=sigma,
            modes=modes.u,
            factor=factor,
            root_gradient=integral.root_gradient + root_gradient,
            beta_gradient=design.X.T @ (integral.eta_gradient + eta_gradient),
            rounding=self.rounding,
        )

    def renew(self) -> None:
        """Forgets whatever was adapted to earlier parameters, before a move to distant ones."""

    def integral(self, modes: Modes) -> Integral:
        root_gradient, weight_gradient = modes.factor.log_determinant_gradients(with_weights=True)
        totals = self.design.Zt @ modes.scores
        return Integral(
            value=self._penalised(modes.eta, modes.u) - modes.factor.log_determinant / 2,
            eta_gradient=modes.scores,
            root_gradient=self.design.outer(totals, modes.u) - root_gradient / 2,
            # Zero at exact modes. With huge counts, keeping it cancels what rounding leaves in the scores.
            modes_gradient=self.design.times(modes.factor.root.T, totals) - modes.u,
            weight_gradient=-weight_gradient / 2,
        )

    def modes(self, root: Array, beta: Array) -> Modes:
        try:
            return self._modes_from(self._last_modes, root, beta)
        except (FloatingPointError, np.linalg.LinAlgError):  # the last modes may have been those of a far point
            return self._modes_from(np.zeros(self.design.effect_count), root, beta)

    def _modes_from(self, u: Array, root: Array, beta: Array) -> Modes:
        design, last_size = self.design, np.inf
        eta = design.offset + design.X @ beta + design.Z @ design.times(root, u)
        for _ in range(300):
            scores, weights, slopes = design.family.derivatives(eta, design.y, design.trials)
            factor = Information(design, weights).factor(root)
            step = factor.solve((design.times(root.T, design.Zt @ scores) - u)[:, None])[:, 0]
            size = np.abs(step).max(initial=0)
            if size < 1e-10 or last_size / 2 < size < 1e-6:  # small steps that stop shrinking are rounding
                self._last_modes = u
                return Modes(u, eta, scores, slopes, factor)
            eta_step = design.Z @ design.times(root, step)
            if not np.isfinite(reach := np.abs(eta_step).max()):
                break
            if reach > _SAFE_STEP:
                here = self._penalised(eta, u)
                while reach > _SAFE_STEP and not self._penalised(eta + eta_step, u + step) >= here:
                    step, eta_step, reach = step / 2, eta_step / 2, reach / 2
            u, eta, last_size = u + step, eta + eta_step, size
        raise FloatingPointError("the conditional modes did not converge")

    def _penalised(self, eta: Array, u: Array) -> float:
        return float(self.design.family.kernel(eta, self.design.y, self.design.trials).sum() - u @ u / 2)
