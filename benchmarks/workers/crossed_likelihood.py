import json
import sys
import time

import numpy as np
import pandas as pd

job = json.loads(sys.argv[1])
data = pd.read_csv(job["data"])
if job["tool"] == "gpboost":
    import gpboost

    def fit():
        likelihood = "gaussian" if job["family"] == "gaussian" else "bernoulli_logit"
        model = gpboost.GPModel(group_data=data[["user", "item"]].to_numpy(), likelihood=likelihood)
        model.fit(y=data.y.to_numpy(float), X=np.column_stack([np.ones(len(data)), data.x, data.w]))
        return {"estimates": np.ravel(model.get_coef(std_err=True)).tolist()}
else:
    import stanglm
    from stanglm.mle import information

    if job["tool"] == "exact":
        information.FEW_CROSSED_EFFECTS = information.MOST_DENSE_EFFECTS

    def fit():
        result = stanglm.fit_ml(job["formula"], data, job["family"], reml=False)
        table = result.tidy()
        return {"estimates": table.estimate.tolist(), "errors": table.std_error.tolist(), "loglik": result.loglik}


spent = 0
for _ in range(8):
    start = time.perf_counter()
    record = fit()
    spent += (seconds := time.perf_counter() - start)
    print(json.dumps(record | {"seconds": seconds}), flush=True)
    if spent > 4:
        break
