import json
import re
import sys
import time

START = time.perf_counter()

import arviz_stats  # noqa: E402 (the first call's time includes the imports)
import bambi  # noqa: E402
import numpy as np  # noqa: E402, F401 (for formulas)
import pandas as pd  # noqa: E402

job = json.loads(sys.argv[1])
data = pd.read_csv(job["data"])
formula = re.sub(r"cbind\((\w+), ([^)]+)\)", r"p(\1, \1 + \2)", job["formula"].replace("^", "**"))
if job["family"] == "bernoulli":
    response = formula.split()[0]
    data[response] = pd.factorize(data[response], sort=True)[0]
if job["family"] == "cumulative":
    data[formula.split()[0]] = pd.Categorical(data[formula.split()[0]], ordered=True)
formula = bambi.Formula(formula, *job.get("others", []))
for seed in job["seeds"]:
    start = time.perf_counter()
    model = bambi.Model(formula, data, family=job["family"], link=job.get("link"))
    fit = model.fit(draws=1000, chains=4, cores=2, random_seed=seed, inference_method="nutpie", progressbar=False)
    end = time.perf_counter()
    posterior = fit.posterior.to_dataset()
    main = posterior[[name for name in posterior.data_vars if "|" not in name or name.endswith("_sigma")]]
    record = {
        "seconds": end - start,
        "since_start": end - START,
        "divergences": int(fit.sample_stats["diverging"].sum()),
    }
    record["rhat"] = max(float(values.max()) for values in arviz_stats.rhat(main).data_vars.values())
    record["ess"] = min(float(values.min()) for values in arviz_stats.ess(posterior).data_vars.values())
    print(json.dumps(record), flush=True)
