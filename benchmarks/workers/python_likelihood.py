import json
import sys
import time

import pandas as pd

job = json.loads(sys.argv[1])
data = pd.read_csv(job["data"])
if job["tool"] == "glmm":
    import glmm

    data["immun"] = (data["immun"] == "Y").astype(float)

    def fit():
        return glmm.fit(data, job["formula"], "binomial", link=job["link"], nagq=job["nagq"])
else:
    import stanglm

    options = job.get("options") or {name: job[name] for name in ("link", "nagq", "reml")}

    def fit():
        return stanglm.fit_ml(job["formula"], data, job["family"], **options)


spent = 0
for _ in range(8):
    start = time.perf_counter()
    result = fit()
    spent += (seconds := time.perf_counter() - start)
    print(json.dumps({"seconds": seconds, "loglik": result.loglik}), flush=True)
    if spent > 4:
        break
