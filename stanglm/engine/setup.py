"""Pays ahead of time for what a first fit would wait on."""

from stanglm.engine import builds
from stanglm.engine.engines import engine_version, stanli_model
from stanglm.engine.toolchain import cache_folder, find_toolchain
from stanglm.errors import EngineError, counted
from stanglm.model.families import find_family
from stanglm.parallel import usable_cores
from stanglm.programs.rows import RowShape
from stanglm.programs.settings import default_engine
from stanglm.programs.tuned import tuned_code

#: No group term, one factor, two nested factors and two crossed ones.
_STRUCTURES = ((), (1,), (2,), (1, 1))
COMMON_SHAPES = (
    *(("marginal", "gaussian", depths) for depths in _STRUCTURES),
    *(("transport", family, depths) for family in ("bernoulli", "binomial", "poisson") for depths in _STRUCTURES),
    *(("quadrature", "bernoulli", depths) for depths in ((), (1,))),
    ("surrogate", "bernoulli", (1,)),
    ("small_slopes", "bernoulli", ()),
)
_MOST_BUILDS_AT_ONCE = 4  # each needs about 2 GB


def set_up(build: bool) -> dict[str, str]:
    """What was found, for people."""
    found = _try_stanli() if default_engine() == "stanli" else _set_up_cmdstan(build)
    return found | {"cores": str(usable_cores())}


def _try_stanli() -> dict[str, str]:
    """It has nothing to fetch or build, but a copy that cannot translate a program should fail now."""
    try:
        stanli_model("parameters { real x; } model { x ~ std_normal(); }", {})
    except (RuntimeError, OSError) as error:
        raise EngineError(f"stanli is installed, but does not run: {error}") from error
    return {
        "engine": f"{engine_version('stanli')}, which is ready and needs no compiler",
        "CmdStan": "not needed. To set it up, run this again with STANGLM_ENGINE=cmdstan",
    }


def _set_up_cmdstan(build: bool) -> dict[str, str]:
    tools = find_toolchain()
    if build:
        codes = [
            tuned_code(template, RowShape(find_family(family), template == "marginal"), depths)
            for template, family, depths in COMMON_SHAPES
        ]
        builds.build_all(tools, codes, min(usable_cores(), _MOST_BUILDS_AT_ONCE))
    return {
        "CmdStan": f"{tools.version} in {tools.cmdstan} ({tools.origin})",
        "compiler": tools.compiler or "CmdStan's default",
        "cache": str(cache_folder()),
        "programs": f"{counted(builds.built_count(tools), 'shape')} built "
        + ("for this processor" if builds.is_native(tools) else "with CmdStan's stock flags"),
    }
