"""Hunts for answers that are wrong under default settings, on seeded, awkward designs.

It checks fit_ml against many random starts, a curvature found another way, and lme4; default Bayesian fits against
fit_ml; and the coverage of default intervals.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import linalg

import stanglm
from benchmarks.awkward import awkward, cluster_trial
from benchmarks.suite import INTERPRETERS, header, row
from stanglm.executors import Workers
from stanglm.mle.design import Design
from stanglm.mle.objective import Objective
from stanglm.mle.restarts import LARGEST_ROOT
from stanglm.mle.search import likelihood_of

LOGLIK_GAP, ERROR_GAP, LEAST_COVERAGE = 0.01, 0.05, 0.93
STARTS = 12


def best_of_starts(objective, x, seed):
    random, best = np.random.default_rng(seed), -np.inf
    for _ in range(STARTS if objective.root_size > 1 else STARTS // 2):
        root = random.normal(size=objective.pattern.shape) * 10 ** random.uniform(-1.5, 1, (len(objective.pattern), 1))
        with suppress(FloatingPointError, np.linalg.LinAlgError), np.errstate(all="ignore"):
            end = objective.maximum(objective(objective.with_root(x, root)), tolerance=1e-4)[0]
            if np.abs(end.point.root).max() < LARGEST_ROOT:
                objective.likelihood.renew()  # nodes that were placed for another point say little of this one
                best = max(best, objective(end.x).value)
    return best


def dense_errors(fit):
    """Generalised least squares, with the covariance of all the rows written out."""
    model, point = fit._result.model, fit._result.parameters
    covariance = np.eye(model.nobs) * fit.varcorr().estimate.iloc[-1] ** 2
    for grouping, effects in zip(model.groups, point.covariances):
        covariance += (grouping.codes == grouping.codes[:, None]) * (grouping.Z @ effects[:, :, 0] @ grouping.Z.T)
    triangle = np.linalg.qr(np.linalg.solve(np.linalg.cholesky(covariance), model.X), mode="r")
    return np.linalg.norm(np.linalg.inv(triangle), axis=1)


def errors_from_values(objective, x, stretch=1):
    """Second differences of the log-likelihood itself, a twentieth of a conditional SE apart. It uses no gradient."""
    size, centre = objective.theta_size, objective(x)
    white = np.linalg.inv(np.linalg.cholesky(centre.point.beta_information())).T
    steps = linalg.block_diag(np.diag(objective.units(centre) / 50), white / 20).T * stretch
    steps = steps[np.append(x[:size] != 0, np.ones(len(white), dtype=bool))]

    def bend(step):
        return 2 * centre.value - objective(x + step).value - objective(x - step).value

    curvature = np.zeros((len(steps), len(steps)))
    for a, b in zip(*np.tril_indices(len(steps))):
        curvature[a, b] = curvature[b, a] = (bend(steps[a] + steps[b]) - bend(steps[a] - steps[b])) / 4
    to_beta = objective.design.to_beta @ steps.T[size:]
    return np.sqrt(np.abs(np.einsum("ka,ab,kb->k", to_beta, np.linalg.pinv(curvature, 1e-7), to_beta)))


def objective_of(fit):
    estimate, design = fit._result.estimate, Design(fit._result.model)
    objective = Objective(likelihood_of(design, fit.method, estimate.nodes_by_tier(design)))
    return objective, objective.x_of(estimate.parameters)


def error_gap(fit):
    """Far outliers need shorter steps than usual, and huge counts longer ones."""
    errors, gap = fit.fixef().std_error.to_numpy(), np.inf
    if fit.family == "gaussian":
        return np.abs(errors / dense_errors(fit) - 1).max()
    for stretch in (1, 0.1, 10):
        if gap > ERROR_GAP:
            gap = min(gap, np.abs(errors / errors_from_values(*objective_of(fit), stretch) - 1).max())
    return gap


def audit_optimum(seed, with_laplace):
    case, record = awkward(seed), {"seed": seed}
    try:
        fit = stanglm.fit_ml(case.formula, case.data, case.family, reml=case.reml)
        peer = fit if case.family == "gaussian" or not with_laplace else fit.update(nagq=1)
    except stanglm.StanglmError as error:
        return record | {"outcome": "engine error" if isinstance(error, stanglm.EngineError) else "refused"}
    if fit.separated or not fit.converged:
        return record | {"outcome": "separated" if fit.separated else "not converged"}
    record |= {"outcome": "converged", "error_gap": error_gap(fit)}
    record["loglik_gap"] = best_of_starts(*objective_of(fit), seed) - fit.loglik
    if peer.converged and not peer.separated:
        record |= {"loglik": peer.loglik, "errors": peer.fixef().std_error.to_numpy()}
        record["peer_gap"] = record["error_gap"] if peer is fit else error_gap(peer)
    return record


def beside_lme4(table):
    """With Laplace's approximation on both sides, where it is not exact."""
    cases = [awkward(seed) for seed in table.seed]
    with tempfile.TemporaryDirectory() as folder:
        jobs = (vars(case) | {"data": case.data.to_dict("list"), "reml": bool(case.reml)} for case in cases)
        (path := Path(folder, "jobs")).write_text("".join(json.dumps(job) + "\n" for job in jobs))
        command = [*INTERPRETERS["r"], Path(__file__).parent / "workers/lme4_audit.R", path]
        answers = map(json.loads, subprocess.run(command, capture_output=True, text=True).stdout.splitlines())
    for ours, theirs in zip(table.itertuples(), answers, strict=True):
        if theirs.get("loglik") is not None and len(theirs["errors"]) == len(ours.errors):
            gap = np.abs(ours.errors / np.array(theirs["errors"], dtype=float) - 1).max()
            yield ours.seed, theirs["loglik"] - ours.loglik, gap, ours.peer_gap


def audit_posterior(seed):
    """Each coefficient that ML determines well: how many of its SEs away the default posterior mean is."""
    case = awkward(seed, group_counts=(30, 40, 60))
    ml = stanglm.fit_ml(case.formula, case.data, case.family)
    if not ml.converged or ml.separated:
        return []
    fit = stanglm.fit(case.formula, case.data, case.family, seed=seed, chains=2, draws=500, engine="stanli", cores=1)
    table = ml.fixef().assign(seed=seed, mean=fit.fixef().estimate)
    table = table.assign(shift=((table["mean"] - table.estimate) / table.std_error).abs())
    return table[(table.estimate / table.std_error).abs() > 5].reset_index().to_dict("records")


def audit_coverage(seed, family, has_slopes):
    data, truth = cluster_trial(seed, family, has_slopes)
    fit = stanglm.fit_ml(f"y ~ arm + x + ({'x' if has_slopes else 1} | g)", data, family)
    table = pd.concat([fit.fixef(), fit.marginal_effects("arm").set_axis(["contrast"])])
    return {name: table.conf_low[name] <= value <= table.conf_high[name] for name, value in truth.items()}


def _batch(audit, seeds, cores):
    with warnings.catch_warnings(action="ignore", category=stanglm.ConvergenceWarning):
        return [audit(seed) for seed in seeds]


def over_seeds(audit, seeds, workers):
    batches = workers.map([partial(_batch, audit, seeds[start : start + 20]) for start in range(0, len(seeds), 20)])
    return [record for batch in batches for record in batch]


def finding(check, cases, values, limit, seeds):
    failed = sorted(set(np.asarray(seeds)[np.asarray(values) > limit].tolist()))
    row(
        check,
        f"{cases:,}",
        f"{np.max(np.asarray(values), initial=0):.2g}",
        len(failed),
        " ".join(map(str, failed[:12])),
    )
    return not failed


def report_optima(seeds, workers, with_r):
    table = pd.DataFrame(over_seeds(partial(audit_optimum, with_laplace=with_r), seeds, workers))
    print(", ".join(f"{count} {outcome}" for outcome, count in table.outcome.value_counts().items()))
    for outcome in ("not converged", "engine error"):
        print(f"{outcome}: {table.seed[table.outcome == outcome].tolist()}")
    table = table[table.outcome == "converged"]
    header("Check", "Cases", "Largest", "Past the limit", "Their seeds")
    results = [
        finding("Log-likelihood below the best of many starts", len(table), table.loglik_gap, LOGLIK_GAP, table.seed),
        finding("SEs against a second computation", len(table), table.error_gap, ERROR_GAP, table.seed),
    ]
    if with_r:
        peer = pd.DataFrame(beside_lme4(table.dropna(subset="loglik")), columns=["seed", "ahead", "gap", "own_gap"])
        results.append(finding("Log-likelihood below lme4's", len(peer), peer.ahead, LOGLIK_GAP, peer.seed))
        finding("lme4's log-likelihood below ours", len(peer), -peer.ahead, LOGLIK_GAP, peer.seed)
        same = peer[peer.ahead.abs() < LOGLIK_GAP].dropna()
        finding("SEs against lme4's, at the same maximum", len(same), same.gap, ERROR_GAP, same.seed)
        off = same[same.gap > ERROR_GAP]
        results.append(finding("Of those, against a second computation", len(off), off.own_gap, ERROR_GAP, off.seed))
    return all(results)


def report_posteriors(seeds, workers):
    table = pd.DataFrame([record for records in over_seeds(audit_posterior, seeds, workers) for record in records])
    header("Check", "Coefficients", "Largest", "Past the limit", "Their seeds")
    return finding("Posterior mean from ML, in SEs", len(table), table["shift"], 0.5, table.seed)


def report_coverage(seeds, workers):
    header("Response", "Group term", "Intercept", "Between groups", "Within groups", "Marginal contrast")
    is_right = True
    for family in ("gaussian", "bernoulli"):
        for has_slopes in (False, True):
            audit = partial(audit_coverage, family=family, has_slopes=has_slopes)
            shares = pd.DataFrame(over_seeds(audit, seeds, workers)).mean()
            row(family, "slopes" if has_slopes else "intercepts", *(f"{share:.1%}" for share in shares))
            is_right &= shares.min() >= LEAST_COVERAGE
    return is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", type=int, default=1000)
    parser.add_argument("--posteriors", type=int, default=100)
    parser.add_argument("--trials", type=int, default=1000, help="for each row of the coverage table")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--r", action=argparse.BooleanOptionalAction, default=True, help="compare with lme4")
    options, workers = parser.parse_args(), Workers()
    parts = {
        partial(report_optima, with_r=options.r): options.designs,
        report_posteriors: options.posteriors,
        report_coverage: options.trials,
    }
    first = options.first_seed
    results = [report(range(first, first + count), workers) for report, count in parts.items() if count]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
