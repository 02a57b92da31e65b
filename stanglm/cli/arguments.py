"""The command line's options. They carry the Python names, and those left out keep the Python defaults."""

import argparse
from collections.abc import Callable
from typing import Any

import stanglm

_STATUSES = """exit status:
  0 done, 1 the engine failed, 2 the input is wrong, 3 results were written but failed their checks"""
_SLEEP = '''sleep.csv "Reaction ~ Days + (Days | Subject)"'''


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="stanglm",
        description="Multilevel regression from lme4 formulas: fully Bayesian through Stan, or by maximum likelihood.",
        epilog=f"example:\n  stanglm fit {_SLEEP} --seed 1 --out results\n\n{_STATUSES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="version", version=f"stanglm {stanglm.__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, *examples: str) -> argparse.ArgumentParser:
        lines = "\n".join(f"  stanglm {name} {example}".rstrip() for example in examples)
        return commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose[0].upper()}{purpose[1:]}.",
            epilog=f"examples:\n{lines}\n\n{_STATUSES}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )

    fit = command(
        "fit", "fit a model to a table", f'{_SLEEP} --prior "b=normal(0, 20)" --out results', f"{_SLEEP} --method ml"
    )
    _add_model(fit)
    fit.add_argument(
        "--method",
        choices=("bayes", "ml", "pql"),
        help="bayes (the default), maximum likelihood, or penalised quasi-likelihood",
    )
    fit.add_argument("--out", metavar="DIR", help="write the estimates, the fit and a report to this folder")
    fit.add_argument("--cache", metavar="DIR", help="reuse a fit of the same inputs from this folder")
    fit.add_argument("--level", type=float, help="of the printed intervals (default: 0.95)")
    _add_sampler(fit.add_argument_group("Bayesian fits"))
    likelihood = fit.add_argument_group("maximum likelihood")
    likelihood.add_argument(
        "--nagq", type=lambda text: int(text) if text.isdecimal() else text, help="nodes; 1 is Laplace (default: auto)"
    )
    likelihood.add_argument("--reml", action=argparse.BooleanOptionalAction, help="for Gaussian models (default: on)")

    code = command("code", "print a model's Stan program", _SLEEP, f"{_SLEEP} --out program")
    _add_model(code)
    code.add_argument("--strategy", help="plain (the default), auto, marginal, transport, quadrature or surrogate")
    code.add_argument("--out", metavar="DIR", help="write model.stan and data.json to this folder")

    _add_after_fit(command)

    run = command(
        "run", "bring a study of many models up to date", "analysis.toml", "analysis.toml --scheduler tcp://head:8786"
    )
    run.add_argument("analysis", metavar="ANALYSIS.toml")
    run.add_argument("--out", metavar="DIR", help="default: the file's own `out`, or ANALYSIS-results")
    _add_workers(run)

    purpose = "get CmdStan and build the common models for this processor, or try stanli if that is the default"
    setup = command("setup", purpose, "", "--no-build")
    setup.add_argument("--build", action=argparse.BooleanOptionalAction, help="--no-build only gets CmdStan")
    return top


def _add_after_fit(command: Callable[..., argparse.ArgumentParser]) -> None:
    saved = "a saved fit, or a folder that --out wrote"
    predict = command(
        "predict", "predict from a saved fit, as CSV", "results new.csv", "results new.csv --groups marginal"
    )
    predict.add_argument("fit", metavar="FIT", help=saved)
    predict.add_argument("newdata", metavar="NEWDATA", nargs="?", help="default: the rows that were fitted")
    predict.add_argument("--kind", help="linear, mean (the default) or response")
    predict.add_argument("--groups", help="conditional (the default), zero or marginal")
    predict.add_argument("--include", action="append", metavar="GROUP", help="keep only this factor's own effects")
    predict.add_argument("--level", type=float, help="of the intervals (default: 0.95)")
    predict.add_argument("--interval", help="central (the default) or hpd")
    predict.add_argument("--seed", type=int, metavar="N", help="for new groups and responses (default: the fit's)")
    _add_reading(predict)

    anova = command("anova", "test each term of a saved ML fit, as CSV", "results --df kenward-roger")
    anova.add_argument("fit", metavar="FIT", help=saved)
    anova.add_argument("--type", type=int, help="2 or 3 (the default)")
    anova.add_argument("--df", help="satterthwaite (the default) or kenward-roger")

    means = command(
        "means", "give a saved fit's marginal means or their contrasts, as CSV", "results Days --at Days=0,9"
    )
    means.add_argument("fit", metavar="FIT", help=saved)
    means.add_argument("factor", metavar="FACTOR", nargs="+")
    means.add_argument("--by", action="append", metavar="FACTOR")
    means.add_argument("--at", action="append", metavar="NAME=VALUES", help="hold a predictor at these, between commas")
    means.add_argument("--contrast", dest="method", metavar="METHOD", help="pairwise, reference or consecutive")
    means.add_argument("--adjust", help="tukey (the default), holm, bonferroni or none")
    means.add_argument("--ratio", action="store_true", help="contrast the means as ratios")
    means.add_argument("--kind", help="mean (the default) or linear")
    means.add_argument("--groups", help="zero (the default) or marginal")
    means.add_argument("--level", type=float, help="of the intervals (default: 0.95)")

    check = command("check", "test a saved fit's residuals and group effects, as CSV", "results")
    check.add_argument("fit", metavar="FIT", help=saved)
    check.add_argument("--seed", type=int, metavar="N", help="default: 0")

    compare = command(
        "compare", "compare saved fits of the same rows", "slopes intercepts", "slopes intercepts --group Subject"
    )
    compare.add_argument("fits", metavar="FIT", nargs="+", help=saved)
    compare.add_argument("--group", help="leave out this factor's whole groups")
    compare.add_argument("--folds", type=int, metavar="K", help="refit K times, instead of importance sampling")
    _add_workers(compare)

    table = command("table", "print a publication table of saved fits", "slopes intercepts --format latex")
    table.add_argument("fits", metavar="FIT", nargs="+", help=saved)
    table.add_argument("--format", choices=("text", "html", "markdown", "latex", "csv"), help="default: text")
    table.add_argument(
        "--exponentiate", action=argparse.BooleanOptionalAction, help="default: where the link gives ratios"
    )
    table.add_argument("--level", type=float, help="of the intervals (default: 0.95)")
    table.add_argument(
        "--digits", type=lambda text: int(text) if text.isdecimal() else text, help="or auto (default: 2)"
    )
    table.add_argument(
        "--columns", nargs="+", metavar="NAME", help="of estimate, interval, std_error, statistic, df, p_value"
    )

    report = command("report", "write a saved fit's HTML report", "sleep.nc --out sleep.html")
    report.add_argument("fit", metavar="FIT", help=saved)
    report.add_argument("--out", metavar="FILE", help="default: beside the fit")


def _add_workers(command: argparse.ArgumentParser) -> None:
    command.add_argument("--workers", type=int, metavar="N", help="local processes (default: one for each core)")
    command.add_argument("--scheduler", metavar="ADDRESS", help="run the fits on a Dask cluster")


def _add_model(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "data", metavar="DATA", help="a CSV, Excel, Stata, SPSS or Parquet file, or - for standard input"
    )
    command.add_argument("formula", metavar="FORMULA", help="an lme4 formula, in quotes")
    model = command.add_argument_group("the model")
    model.add_argument("--family", help="such as poisson; a wrong name lists them all (default: from the response)")
    model.add_argument("--link", help="logit, probit or cloglog, where the family has a choice")
    model.add_argument(
        "--prior", dest="priors", action="append", metavar="KEY=DIST", help='such as "sd=exponential(1)"'
    )
    model.add_argument("--prior-only", action="store_true", help="ignore the response")
    model.add_argument("--success", metavar="VALUE", help="the value of a binary response that counts as 1")
    model.add_argument("--factor", dest="factors", action="append", metavar="COLUMN", help="treat it as labels")
    model.add_argument("--reference", action="append", metavar="COLUMN=LEVEL", help="a factor's first level")
    model.add_argument(
        "--coding",
        action="append",
        metavar="[COLUMN=]NAME",
        help='treatment, sum, helmert, difference or poly; for one column, also a matrix such as "[[-0.5], [0.5]]"',
    )
    model.add_argument("--dispersion", metavar="FORMULA", help='for the log of sigma, shape or phi, such as "~ sex"')
    model.add_argument("--zero-inflation", metavar="FORMULA", help="for the logit of the chance of an extra zero")
    model.add_argument("--hurdle", metavar="FORMULA", help="for the logit of the chance of a zero")
    model.add_argument("--subset", metavar="CONDITION", help='the rows to use, such as "age >= 18"')
    _add_reading(command)


def _add_reading(command: argparse.ArgumentParser) -> None:
    reading = command.add_argument_group("an ambiguous file")
    reading.add_argument("--sep", metavar="CHARACTER", help="the separator, or 'tab'")
    reading.add_argument("--decimal", metavar="MARK", help="the decimal mark: . or ,")
    reading.add_argument(
        "--missing", action="append", metavar="TEXT", help="what marks a missing value, besides a blank"
    )
    reading.add_argument("--sheet", metavar="NAME", help="of a workbook")


def _add_sampler(group: Any) -> None:
    for name, meaning in {
        "seed": "default: a new one, which is printed",
        "chains": "default: 4",
        "draws": "kept from each chain (default: 1000)",
        "warmup": "iterations (default: chosen with the strategy)",
        "thin": "keep every N-th iteration",
        "cores": "default: all that this process may use",
        "max-treedepth": "default: 10",
    }.items():
        group.add_argument(f"--{name}", type=int, metavar="N", help=meaning)
    group.add_argument("--adapt-delta", type=float, metavar="P", help="nearer 1 takes smaller steps")
    group.add_argument(
        "--engine", help="cmdstan or stanli (default: STANGLM_ENGINE; else stanli on Windows, cmdstan elsewhere)"
    )
    group.add_argument("--strategy", help="auto (the default), plain, marginal, transport, quadrature or surrogate")
    group.add_argument("--progress", action=argparse.BooleanOptionalAction, help="default: on a terminal")
