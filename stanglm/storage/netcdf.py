"""A result as one NetCDF file, which ArviZ can open. It holds only numbers and JSON, so loading runs no code.

The model is rebuilt from the rows that were used, and checked against the stored names.
"""

import io
import json
import sys
import zlib
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stanglm.bayes.diagnostics import diagnose
from stanglm.bayes.sampling import Posterior
from stanglm.errors import StanglmError
from stanglm.files import StrPath, write_whole
from stanglm.fitting.results import BayesResult, MLResult, Result
from stanglm.mle.estimate import MLEstimate
from stanglm.mle.search import MLSettings
from stanglm.model.distributions import Distribution
from stanglm.model.labels import labelled
from stanglm.model.level_codes import CODES
from stanglm.model.model import SAVED_ROWS, Model, build_model
from stanglm.model.parameters import Parameters
from stanglm.model.priors import CovariancePrior, Prior, Priors
from stanglm.model.spec import Spec
from stanglm.programs.settings import SamplerSettings, Tuning
from stanglm.storage.packing import Packer, checksum, packed_column, packed_index, unpacked, unpacked_index, verified
from stanglm.storage.upgrades import upgraded
from stanglm.summaries.posterior import ARVIZ_STATISTICS, posterior_variables, to_datatree

FORMAT_VERSION = 2
_POINTS = ("parameters", "nudged", "freedom_points")
_VERSION_ATTRIBUTE = "stanglm_format"


def _names(model: Model) -> list[Any]:
    return [list(model.fixed.names), *([g.name, list(g.columns), g.levels] for g in model.groups)]


def _state(result: Result) -> dict[str, Any]:
    model = result.model
    state: dict[str, Any] = {
        "spec": vars(model.spec),
        "chosen": {"family": model.family.name, "link": model.family.link, "success": model.success},
        "columns": [[name, packed_column(column)] for name, column in model.frame.items()],
        "index": [packed_index(model.index.get_level_values(k)) for k in range(model.index.nlevels)],
        "is_used": model.is_used,
        "excluded_rows": model.excluded_rows,
        "codes": model.frame.attrs.get(CODES, {}),
        "keeps_aliased": model.keeps_aliased,
        "checks_estimability": model.fixed.null_directions is not None,
        "names": _names(model),
    }
    if isinstance(result, MLResult):
        return state | {
            "options": vars(result.settings),
            "estimate": vars(result.estimate) | {name: vars(getattr(result.estimate, name)) for name in _POINTS},
        }
    posterior = result.posterior
    return state | {
        "settings": result.settings.affecting_draws(),
        "priors": asdict(result.priors),
        # The effects, much the largest part, are stored once, in ArviZ's posterior group.
        "parameters": vars(result.parameters)
        | {"effects": [checksum(effects) for effects in result.parameters.effects]},
        "posterior": {name: getattr(posterior, name) for name in ("strategy", "reruns", "code", "engine_version")},
        "tuning": vars(posterior.tuning),
    }


def save_result(result: Result, path: StrPath, about: dict[str, Any]) -> None:
    import xarray

    packer = Packer()
    text = json.dumps(_state(result) | {"about": about}, default=packer).encode()
    arrays = packer.arrays | {"json": np.frombuffer(text, dtype=np.uint8)}
    if isinstance(result, BayesResult):
        tree = to_datatree(result)
        for node in tree.subtree:
            node.attrs.pop("created_at", None)  # so that the same fit gives the same file
    else:
        variables = posterior_variables(result.model, result.parameters).items()
        estimates = {
            name: xarray.DataArray(values[..., 0], labels, list(labels)) for name, (labels, values) in variables
        }
        tree = xarray.DataTree.from_dict({"estimates": xarray.Dataset(estimates)})
    tree["stanglm"] = xarray.Dataset(
        {name: (f"{name}_size", values) for name, values in arrays.items()}, attrs={"crc": zlib.crc32(text)}
    )
    tree.attrs[_VERSION_ATTRIBUTE] = FORMAT_VERSION
    # HDF5 crashes when a write fails, so it writes to memory.
    # Under a Dask client, xarray would ask the cluster for a lock on the buffer, and fail.
    dask = sys.modules.get("dask")
    with dask.config.set(scheduler="synchronous") if dask else nullcontext():
        tree.to_netcdf(buffer := io.BytesIO(), engine="h5netcdf")
    write_whole(path, buffer.getbuffer())


def load_result(path: StrPath) -> tuple[Result, dict[str, Any]]:
    """The result, and what was recorded about it when it was fitted."""
    import xarray

    if not (file := Path(path).expanduser()).is_file():
        raise StanglmError(f"There is no file {path}.")
    try:
        with xarray.open_datatree(file, engine="h5netcdf", decode_cf=False, phony_dims="sort") as tree:
            if (version := tree.attrs[_VERSION_ATTRIBUTE]) > FORMAT_VERSION:
                raise StanglmError(f"{path} has format version {version}, from a later stanglm. Upgrade to open it.")
            state = upgraded(unpacked(tree["stanglm"]), version, _model)
            return _result(state, tree), state["about"]
    except (StanglmError, MemoryError):
        raise
    except Exception as error:  # HDF5 and the layers above it each fail in their own way on a damaged file
        raise StanglmError(
            f"{path} is not a fit saved by stanglm, or is damaged ({type(error).__name__}: {error})."
        ) from error


def _tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


def _model(state: dict[str, Any]) -> Model:
    levels = [unpacked_index(level) for level in state["index"]]
    index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
    columns = {
        name: pd.Categorical.from_codes(column["codes"], column["labels"]) if "labels" in column else column["values"]
        for name, column in state["columns"]
    }
    spec = Spec(**state["spec"])
    rows = pd.DataFrame(columns, index=index[state["is_used"]])
    met = {"subset": spec.subset, "factors": spec.declared_factors}
    rows.attrs = {CODES: state["codes"], SAVED_ROWS: met}
    model = build_model(replace(spec, **state["chosen"]), rows, state["keeps_aliased"])
    model.frame.attrs[SAVED_ROWS] = met
    if not state["checks_estimability"]:
        model = replace(model, fixed=replace(model.fixed, null_directions=None))
    if _names(model) != state["names"]:
        raise ValueError("its formula no longer gives the stored columns")
    return replace(model, spec=spec, index=index, is_used=state["is_used"], excluded_rows=state["excluded_rows"])


def _prior(fields: dict[str, Any]) -> Prior:
    return Prior(*(part and Distribution(**_tuples(part)) for part in (fields["used"], fields["unadjusted"])))


def _result(state: dict[str, Any], tree: Any) -> Result:
    model = _model(state)
    if "estimate" in state:
        estimate = _tuples(state["estimate"])
        estimate |= {name: Parameters(**_tuples(estimate[name])) for name in _POINTS}
        return MLResult(model, MLSettings(**state["options"]), MLEstimate(**estimate))
    settings, tuning, stored = SamplerSettings(**state["settings"]), Tuning(**state["tuning"]), _tuples(state["priors"])
    stored["coefficients"] = tuple(map(_prior, stored["coefficients"]))
    stored["covariances"] = tuple(
        CovariancePrior(_prior(c["spread"]), _prior(c["correlation"])) for c in stored["covariances"]
    )
    stored["sigma"] = stored["sigma"] and _prior(stored["sigma"])
    variables = [values for name, values in tree["posterior"].data_vars.items() if name.startswith("r_")]
    effects = [
        verified(np.ascontiguousarray(values.to_numpy().reshape(-1, *values.shape[2:]).T), crc)
        for values, crc in zip(variables, state["parameters"]["effects"], strict=True)
    ]
    parameters = Parameters(**_tuples(state["parameters"] | {"effects": effects}))
    names = ARVIZ_STATISTICS.items() if "sample_stats" in tree.children else ()
    statistics = {ours: tree["sample_stats"][theirs].to_numpy().astype(float) for ours, theirs in names}
    checks = diagnose(labelled(model, parameters), statistics, settings.chains, tuning.max_treedepth)
    posterior = Posterior(parameters, statistics, checks, tuning=tuning, **_tuples(state["posterior"]))
    return BayesResult(model, Priors(**stored), settings, posterior)
