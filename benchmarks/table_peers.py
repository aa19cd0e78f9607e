"""This script fits a usual model to one set of rows, in the peers' environment and on one thread.

    python table_peers.py ROWS.npz {lightgbm,catboost,linear} [--regression]

ROWS.npz holds shuffled rows as `x` and `y`, then `x_test` and `is_category`. A category's levels
are numbered from 0. The test rows' raw scores go to ROWS.scores.npy.
"""

import argparse
from pathlib import Path

import numpy as np


def fit_lightgbm(x, y, x_test, is_category, is_regression):
    """Choose the leaves and the number of trees on 15% of the rows, and fit again on all."""
    import lightgbm

    def make_dataset(rows):
        categories = np.flatnonzero(is_category).tolist()
        return lightgbm.Dataset(x[rows], y[rows], categorical_feature=categories)

    cut = int(0.85 * len(y))
    trials = []
    for leaves in (8, 40):
        settings = {
            "objective": "l2" if is_regression else "binary",
            "learning_rate": 0.04,
            "num_leaves": leaves,
            "num_threads": 1,
            "verbose": -1,
        }
        model = lightgbm.train(
            settings,
            make_dataset(slice(cut)),
            num_boost_round=3000,
            valid_sets=[make_dataset(slice(cut, None))],
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
        )
        (loss,) = model.best_score["valid_0"].values()
        trials.append((loss, model.best_iteration, settings))
    _, trees, settings = min(trials, key=lambda trial: trial[0])
    model = lightgbm.train(settings, make_dataset(slice(None)), num_boost_round=trees)
    return model.predict(x_test, raw_score=True)


def fit_catboost(x, y, x_test, is_category, is_regression):
    import catboost
    import pandas as pd

    categories = np.flatnonzero(is_category).tolist()
    train, test = (pd.DataFrame(a).astype(dict.fromkeys(categories, int)) for a in (x, x_test))
    kind = catboost.CatBoostRegressor if is_regression else catboost.CatBoostClassifier
    model = kind(thread_count=1, verbose=False, allow_writing_files=False)
    model.fit(train, y, cat_features=categories)
    return model.predict(test, prediction_type="RawFormulaVal")


def fit_linear(x, y, x_test, is_category, is_regression):
    """Fit a linear model whose one penalty is chosen by cross-validation."""
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegressionCV, RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numbers = make_pipeline(
        SimpleImputer(add_indicator=True, keep_empty_features=True), StandardScaler()
    )
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encoder = make_column_transformer((numbers, ~is_category), (levels, is_category))
    if is_regression:
        return make_pipeline(encoder, RidgeCV(np.logspace(-4, 4, 17))).fit(x, y).predict(x_test)
    classifier = LogisticRegressionCV(
        Cs=np.logspace(-4, 2, 13),
        cv=3,
        scoring="neg_log_loss",
        max_iter=300,
        l1_ratios=(0,),
        use_legacy_attributes=False,
    )
    return make_pipeline(encoder, classifier).fit(x, y).decision_function(x_test)


MODELS = {"lightgbm": fit_lightgbm, "catboost": fit_catboost, "linear": fit_linear}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--regression", action="store_true")
    args = parser.parse_args()
    scores = MODELS[args.model](**np.load(args.rows), is_regression=args.regression)
    np.save(args.rows.with_suffix(".scores.npy"), scores)


if __name__ == "__main__":
    main()
