"""A result as one NetCDF file, which ArviZ can open. It holds only numbers and JSON, so loading runs no code."""

import json
import sys
import zlib
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from stanglm.bayes.diagnostics import diagnose
from stanglm.bayes.sampling import Posterior
from stanglm.errors import StanglmError
from stanglm.files import StrPath, replacing
from stanglm.fitting.results import BayesResult, MLResult, Result
from stanglm.model.labels import labelled
from stanglm.storage import schema
from stanglm.storage.large_arrays import open_for_hdf5, read_effects, write_effects
from stanglm.storage.packing import Packer, checksum, unpacked, verified
from stanglm.storage.stored_model import model_state, stored_model
from stanglm.storage.upgrades import upgraded
from stanglm.summaries.posterior import ARVIZ_STATISTICS, posterior_variables, to_datatree

FORMAT_VERSION = 3
_VERSION_ATTRIBUTE = "stanglm_format"


def _state(result: Result) -> dict[str, Any]:
    state = model_state(result.model)
    if isinstance(result, MLResult):
        return state | {
            "options": schema.ML_SETTINGS.write(result.settings),
            "estimate": schema.ESTIMATE.write(result.estimate),
        }
    # The effects, much the largest part, are stored once, in ArviZ's posterior group.
    checksums = [checksum(effects) for effects in result.parameters.effects]
    return state | {
        "settings": schema.SAMPLER_SETTINGS.write(result.settings),
        "priors": schema.PRIORS.write(result.priors),
        "parameters": schema.PARAMETERS.write(result.parameters) | {"effects": checksums},
        "posterior": schema.RUN.write(result.posterior),
        "tuning": schema.TUNING.write(result.posterior.tuning),
    }


def save_result(result: Result, path: StrPath, about: dict[str, Any]) -> None:
    import h5netcdf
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
    effects = {name: tree["posterior"][name].variable for name in _effect_names(tree)}
    for name in effects:
        del tree["posterior"][name]
    # Under a Dask client, xarray would ask the cluster for a lock on the file, and fail.
    dask = sys.modules.get("dask")
    with dask.config.set(scheduler="synchronous") if dask else nullcontext():
        # In memory, because HDF5 reads this part back as it goes, and crashes if a full disk has lost some.
        all_but_effects = tree.to_netcdf(engine="h5netcdf")
    with replacing(path) as scratch:
        scratch.write_bytes(all_but_effects)
        with open_for_hdf5(scratch) as file, h5netcdf.File(file, "r+") as stored:
            for name, values in effects.items():
                write_effects(stored["posterior"], name, values)


def _effect_names(tree: Any) -> list[str]:
    names = tree["posterior"].data_vars if "posterior" in tree.children else ()
    return [name for name in names if name.startswith("r_")]


def load_result(path: StrPath) -> tuple[Result, dict[str, Any]]:
    """The result, and what was recorded about it when it was fitted."""
    import xarray

    if not (file := Path(path).expanduser()).is_file():
        raise StanglmError(f"There is no file {path}.")
    try:
        with xarray.open_datatree(file, engine="h5netcdf", decode_cf=False, phony_dims="sort") as tree:
            if (version := tree.attrs[_VERSION_ATTRIBUTE]) > FORMAT_VERSION:
                raise StanglmError(f"{path} has format version {version}, from a later stanglm. Upgrade to open it.")
            state = upgraded(unpacked(tree["stanglm"]), version)
            return _result(state, tree), state["about"]
    except StanglmError, MemoryError:
        raise
    except Exception as error:  # HDF5 and the layers above it each fail in their own way on a damaged file
        raise StanglmError(
            f"{path} is not a fit saved by stanglm, or is damaged ({type(error).__name__}: {error})."
        ) from error


def _result(state: dict[str, Any], tree: Any) -> Result:
    model = stored_model(state)
    if "estimate" in state:
        return MLResult(model, schema.ML_SETTINGS.read(state["options"]), schema.ESTIMATE.read(state["estimate"]))
    settings, tuning = schema.SAMPLER_SETTINGS.read(state["settings"]), schema.TUNING.read(state["tuning"])
    effects = [
        verified(read_effects(tree["posterior"][name].variable), crc)
        for name, crc in zip(_effect_names(tree), state["parameters"]["effects"], strict=True)
    ]
    parameters = schema.PARAMETERS.read(state["parameters"] | {"effects": effects})
    names = ARVIZ_STATISTICS.items() if "sample_stats" in tree.children else ()
    statistics = {ours: tree["sample_stats"][theirs].to_numpy().astype(float) for ours, theirs in names}
    checks = diagnose(labelled(model, parameters), statistics, settings.chains, tuning.max_treedepth)
    posterior = Posterior(parameters, statistics, checks, tuning=tuning, **schema.RUN.read(state["posterior"]))
    return BayesResult(model, schema.PRIORS.read(state["priors"]), settings, posterior)
