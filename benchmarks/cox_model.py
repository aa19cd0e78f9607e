"""This script fits lifelines' Cox model to pooled rows, in the peers' environment.

    python cox_model.py TRAIN.csv TEST.csv RISKS.csv

The first two files have the features, `time` and `event`. RISKS.csv has a column for each other
model, with its risks for the test rows. The script prints every model's concordance as JSON.
"""

import json
import sys

import pandas as pd
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index


def main():
    train, test, risks = map(pd.read_csv, sys.argv[1:])
    rows = pd.get_dummies(pd.concat([train, test], keys=["train", "test"]), drop_first=True)
    model = CoxPHFitter().fit(rows.loc["train"], duration_col="time", event_col="event")
    risks.insert(0, "Pooled Cox", model.predict_partial_hazard(rows.loc["test"]))
    scores = {name: concordance_index(test["time"], -risks[name], test["event"]) for name in risks}
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
