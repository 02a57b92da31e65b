import json
import re
import sys
import time

import arviz_stats
import bambi
import numpy as np  # noqa: F401 (for formulas)
import pandas as pd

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
    length = {"draws": 1000} if seed else {"draws": 10, "tune": 10}  # the first call only fills Bambi's caches
    fit = model.fit(**length, chains=4, cores=2, random_seed=seed, inference_method="nutpie", progressbar=False)
    end = time.perf_counter()
    posterior = fit.posterior.to_dataset()
    main = posterior[[name for name in posterior.data_vars if "|" not in name or name.endswith("_sigma")]]
    record = {
        "seconds": end - start,
        "divergences": int(fit.sample_stats["diverging"].sum()),
    }
    record["rhat"] = max(float(values.max()) for values in arviz_stats.rhat(main).data_vars.values())
    record["ess"] = min(float(values.min()) for values in arviz_stats.ess(posterior).data_vars.values())
    print(json.dumps(record), flush=True)
