"""Fit statsmodels' logistic regression to a CSV file whose first column is the outcome.

This runs in the peers' environment, and prints the estimates and standard errors as JSON.
"""

import json
import sys

import pandas as pd
import statsmodels.api as sm

rows = pd.read_csv(sys.argv[1])
fit = sm.Logit(rows.iloc[:, 0], rows.iloc[:, 1:]).fit(disp=False)
print(json.dumps({"estimate": fit.params.to_dict(), "std_error": fit.bse.to_dict()}))
