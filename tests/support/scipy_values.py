"""Prints tests/data/scipy-values.json: SciPy's answers for seeded samples."""

import json

import numpy as np
from scipy import stats

random = np.random.default_rng(1)
cases = []
for base_runs, new_runs in [(3, 3), (5, 9), (6, 4), (10, 10), (11, 25), (40, 17)]:
    base = np.round(random.lognormal(5, 0.1, base_runs), 2)
    new = np.round(random.lognormal(4.9, 0.2, new_runs), 2)
    yuen = stats.ttest_ind(np.log(new), np.log(base), equal_var=False, trim=0.2)
    median = list(stats.quantile_test(base).confidence_interval(0.95))
    case = {
        "base": list(base),
        "new": list(new),
        "yuen_98": list(yuen.confidence_interval(0.98)),
        "median_95": None if np.isnan(median).any() else median,
        "p10_p90": list(np.percentile(base, [10, 90])),
    }
    cases.append(json.dumps(case))
print("[\n" + ",\n".join(cases) + "\n]")
