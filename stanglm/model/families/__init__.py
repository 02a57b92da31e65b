"""Response distributions. Each is one record, and nothing else asks which family a model has."""

import pkgutil
from importlib import import_module

from stanglm.model.families.finding import find_family
from stanglm.model.families.record import FAMILIES, Family, Own, StanFamily, add_family

__all__ = ["FAMILIES", "Family", "Own", "StanFamily", "add_family", "find_family"]

for _module in pkgutil.iter_modules(__path__):  # each adds its own families
    import_module(f"{__name__}.{_module.name}")
