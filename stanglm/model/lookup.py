"""A model's grouping factors, levels and varying terms, found by the names that users give."""

from stanglm.errors import StanglmError, require_choice, unknown
from stanglm.model.columns import label_of
from stanglm.model.groups import Grouping
from stanglm.model.model import Model
from stanglm.model.spellings import composed


def find_grouping(model: Model, name: str | None) -> int:
    names = [grouping.name for grouping in model.groups]
    if name is None and len(names) == 1:
        return 0
    if name is None:
        raise StanglmError(f"Name the grouping factor: {' or '.join(names)}." if names else "This model has no groups.")
    require_choice("grouping factor", name, names)
    return names.index(name)


def find_level(grouping: Grouping, level: object) -> int:
    label = label_of(level)
    if label not in grouping.levels and (label := composed(label)) not in grouping.levels:
        raise unknown(f"level of {grouping.name} called", label, grouping.levels)
    return grouping.levels.index(label)


def find_column(grouping: Grouping, term: str | None) -> int:
    if term is not None and term not in grouping.columns:
        raise unknown(f"term varying by {grouping.name} called", term, grouping.columns)
    return 0 if term is None else grouping.columns.index(term)
