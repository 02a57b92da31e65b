"""The text of docs/reference.md, from the docstrings and the command line's help."""

import argparse
import inspect
import re
import textwrap

import stanglm
from stanglm.api.base_fit import Fit
from stanglm.api.comparing import EBComparison
from stanglm.api.plotting import Plots
from stanglm.cli.arguments import parser
from stanglm.model.labels import MAIN_EFFECTS
from stanglm.report.table import Table

INTRODUCTION = """# Reference

<!-- `make docs` writes this page from the docstrings and the command line's help. Edit those. -->
<!-- fmt:off -->

Every public function, method and command. In the examples, `sleepstudy` is that data set, and `fb` and `ml` are its
fits of `Reaction ~ Days + (Days | Subject)` by `fit` and `fit_ml`. Arguments after a `*` must be given by name."""


def call(name, function):
    """The signature as a user would write it: no annotations, and no argument that only catches mistakes."""
    shown = []
    for each in inspect.signature(function).parameters.values():
        if each.name in ("self", "unknown"):
            continue
        if each.kind is each.KEYWORD_ONLY and not any(earlier.startswith("*") for earlier in shown):
            shown.append("*")
        text = f"{each.name}=..." if each.default is MAIN_EFFECTS else str(each.replace(annotation=each.empty))
        shown.append(text.replace("'", '"'))
    return textwrap.fill(f"{name}({', '.join(shown)})", 100, subsequent_indent="    ", break_on_hyphens=False)


def described(thing):
    prose, prompt, example = inspect.cleandoc(thing.__doc__ or "").partition(">>>")
    parts = [re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", prose.strip())] if prose else []
    return parts + [f"```pycon\n{re.sub(r' *# doctest:.*', '', prompt + example)}\n```"] * bool(prompt)


def entry(owner, name, function):
    return [f"### `{name}`", f"```py\n{call(f'{owner}.{name}', function)}\n```", *described(function)]


def section(title, owner, *kinds):
    members = {name: member for kind in kinds for name, member in vars(kind).items() if not name.startswith("_")}
    parts = [f"## {title}", *(part for kind in kinds for part in described(kind))]
    attributes = [
        f"- `{owner}.{name}`" + (f": {member.__doc__}" if member.__doc__ else "")
        for name, member in sorted(members.items())
        if isinstance(member, property)
    ]
    parts += ["\n".join(attributes)] * bool(attributes)
    for name, member in sorted(members.items()):
        parts += entry(owner, name, member) if inspect.isfunction(member) else []
    return parts


def command(name, options):
    rows = ["| Argument | Meaning |", "| --- | --- |"]
    for action in options._actions:
        if not isinstance(action, argparse._HelpAction):
            value = action.metavar or "/".join(action.choices or ()) or action.dest.upper() * (action.nargs != 0)
            spelling = " ".join([", ".join(action.option_strings), value]).strip()
            meaning = (action.help or "").replace("%%", "%").replace("|", r"\|")
            rows.append(f"| `{spelling}` | {meaning} |")
    return [f"### `stanglm {name}`", options.description, "\n".join(rows)]


def reference_page():
    public = {name: getattr(stanglm, name) for name in stanglm.__all__}
    parts = [INTRODUCTION, "## Functions"]
    for name, member in public.items():
        parts += entry("stanglm", name, member) if inspect.isfunction(member) else []
    parts += section("Every fit", "fit", *(kind for kind in Fit.__mro__ if kind.__module__.startswith("stanglm")))
    parts += section("Bayesian fits", "fb", stanglm.BayesFit)
    parts += section("Maximum-likelihood fits", "ml", stanglm.MLFit)
    parts += section("Plots", "fit.plot", Plots)
    parts += section("Tables", "table", Table)
    parts += section("What `compare_eb` returns", "effects", EBComparison)
    errors = [kind for kind in public.values() if inspect.isclass(kind) and issubclass(kind, Exception)]
    parts += ["## Errors and warnings", "\n".join(f"- `{kind.__name__}`: {kind.__doc__}" for kind in errors)]
    parts.append("## Commands")
    (commands,) = (action for action in parser()._actions if isinstance(action, argparse._SubParsersAction))
    for name, options in commands.choices.items():
        parts += command(name, options)
    return "\n\n".join(parts) + "\n"
