import json
import sys
import time

START = time.perf_counter()

import stanglm  # noqa: E402 (the first call's time includes the imports)
from stanglm.model.labels import ALL_EFFECTS  # noqa: E402

job = json.loads(sys.argv[1])
data = stanglm.read_table(job["data"])
for seed in job["seeds"]:
    start = time.perf_counter()
    fit = stanglm.fit(job["formula"], data, job["family"], seed=seed, cores=2, progress=False, **job.get("options", {}))
    end = time.perf_counter()
    checks = fit.diagnostics()
    record = {"seconds": end - start, "since_start": end - START, "rhat": checks.table["rhat"].max()}
    record |= {"divergences": checks.divergences, "reruns": len(fit.reruns), "strategy": fit.strategy}
    record["steps"] = fit._result.posterior.statistics["n_leapfrog"].mean()
    print(
        json.dumps(record | {"ess": fit.diagnostics(ALL_EFFECTS).table["ess_bulk"].min()}),
        flush=True,
    )
    del fit
