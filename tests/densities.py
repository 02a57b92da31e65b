"""Each tuned program's log-density, rebuilt from the plain program's and a numerical Jacobian."""

import numpy as np
from scipy import special
from scipy.integrate import cumulative_simpson

from stanglm.engine.engines import stanli_model
from stanglm.model.priors import resolve_priors
from stanglm.programs.plain import PlainProgram
from stanglm.programs.program import to_json
from stanglm.programs.settings import SamplerSettings

SIZES = {"theta_white": "D", "beta_white": "K", "effects_white": "M"}


def split(program, x):
    sizes = np.cumsum([program.data[size] for size in SIZES.values()])
    return dict(zip(SIZES, np.split(x, sizes[:-1])))


def of_blocks(model, priors, drawn):
    """The plain program's coefficients and own parameters, from the first draw."""
    point = {"beta": priors.coefficients.combinations @ drawn.beta[:, 0]}
    for block in model.blocks:
        values = priors.own[block.name].combinations @ (drawn.own[block.name] - block.shift(drawn.beta))[:, 0]
        point[block.name] = values[0] if block.is_single else values
    return point


class Oracle:
    def __init__(self, program, priors):
        self.program, self.model = program, program.design.model
        self.priors = resolve_priors(self.model, priors)
        self.plain = PlainProgram(self.model, self.priors)
        self.stan = stanli_model(self.plain.code, self.plain.data)
        integrated = [tier.group for tier in program.design.tiers if tier.effects.start < program.first_sampled]
        is_integrated = [False] * (self.model.X.shape[1] + sum(block.size for block in self.model.blocks))
        for term in self.plain.terms:
            is_integrated += [False] * (term.width * (term.width + 1) // 2)
            is_integrated += [term.group in integrated] * (term.width * self.model.groups[term.group].size)
        self.is_integrated = np.array(is_integrated)

    def plain_point(self, x):
        values = {name: np.repeat(part[:, None], 4, axis=1) for name, part in split(self.program, x).items()}
        drawn = self.program.recover(values, SamplerSettings(0, chains=1, draws=4))
        point = of_blocks(self.model, self.priors, drawn)
        for number, term in enumerate(self.plain.terms, 1):
            root = drawn.roots[term.group][term.block, term.block, 0]
            lower = np.linalg.solve(self.plain.data[f"basis_{number}"], root)
            sds = np.linalg.norm(lower, axis=1)
            z = np.linalg.solve(root, drawn.effects[term.group][term.block, :, 0]).T
            parts = {"scale": sds, "tau": np.sqrt(np.mean(sds**2)), "share": sds**2 / (sds @ sds), "z": z}
            point |= {f"{name}_{number}": v for name, v in (parts | {"L": np.tril(lower) / sds[:, None]}).items()}
        declared = {"beta"} | {name.partition("[")[0] for name in self.stan.constrained_names}
        return self.stan.unconstrain(to_json({k: v for k, v in point.items() if k in declared}).decode())

    def log_density(self, x, step=1e-5):
        columns = [(self.plain_point(x + h) - self.plain_point(x - h)) / (2 * step) for h in step * np.eye(len(x))]
        jacobian = np.linalg.slogdet(np.array(columns)[:, ~self.is_integrated]).logabsdet
        point = self.plain_point(x)
        if not self.is_integrated.any():
            return self.stan.log_prob_grad(point)[0] + jacobian
        integral = self.normal_integral if self.model.family.is_least_squares else self.integral_by_group
        return integral(point) + jacobian

    def normal_integral(self, point):
        value, gradient = self.stan.log_prob_grad(point)
        steps = np.eye(len(point))[self.is_integrated]
        precision = np.array([gradient - self.stan.log_prob_grad(point + h)[1] for h in steps])[:, self.is_integrated]
        slope = gradient[self.is_integrated]
        return value + slope @ np.linalg.solve(precision, slope) / 2 - np.linalg.slogdet(precision).logabsdet / 2

    def integral_by_group(self, point):
        """Given the rest, these effects are independent, so each one's log-density is the integral of its gradient."""
        grid = np.linspace(-8, 8, 1601)
        results = [self.stan.log_prob_grad(np.where(self.is_integrated, z, point)) for z in grid]
        logs = cumulative_simpson([gradient[self.is_integrated] for _, gradient in results], x=grid, axis=0, initial=0)
        return results[0][0] + special.logsumexp(logs, axis=0).sum()
