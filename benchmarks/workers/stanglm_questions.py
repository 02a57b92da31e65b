import json
import sys
import time

import stanglm

job = json.loads(sys.argv[1])
fit = stanglm.fit_ml(job["formula"], job["data"], job["family"])
steps = {
    "anova": lambda: (fit.anova(), fit.contrast(job["factor"])),
    "kenward_roger": lambda: (fit.anova(df="kenward-roger"), fit.contrast(job["factor"])),
    "profile": lambda: fit.tidy(interval="profile"),
    "bootstrap": lambda: fit.tidy(interval="bootstrap", runs=job["runs"]),
}
for step in job["steps"]:
    start = time.perf_counter()
    steps[step]()
    print(json.dumps({"step": step, "seconds": time.perf_counter() - start}), flush=True)
