"""What is asked of the data for a new fit. A saved fit's rows were accepted once, and are not asked again."""

import pandas as pd

from stanglm.model.columns import refuse_spreadsheet_errors
from stanglm.model.model import Model, build_model
from stanglm.model.spec import Spec


def checked_model(spec: Spec, table: pd.DataFrame) -> Model:
    model = build_model(spec, table)
    for _, column in model.frame.items():
        refuse_spreadsheet_errors(column)
    return model
