"""Made-up tables of patients, as lists by column."""

import csv
from pathlib import Path

import numpy as np


def make_patients(seed, rows=203):
    random = np.random.default_rng(seed)
    glucose = random.normal(105, 18, rows).round(1)
    is_sick = glucose + random.normal(0, 12, rows) > 108
    return {
        "patient": [f"P{seed}-{row:04}" for row in range(rows)],
        "age": random.integers(30, 90, rows).tolist(),
        "glucose": glucose.tolist(),
        "sex": random.choice(["female", "male"], rows).tolist(),
        "outcome": np.where(is_sick, "sick", "well").tolist(),
    }


def save(path, columns, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def rename(columns, **new_names):
    return {new_names.get(name, name): cells for name, cells in columns.items()}


def describe_sites(command, *options, **tables):
    """Describe each table in its site's own folder, and return the descriptions' paths."""
    for site, columns in tables.items():
        table = save(f"{site}/{site}.csv", columns)
        command("describe", table, "--target", "outcome", "--out", f"{site}.json", *options)
    return [f"{site}.json" for site in tables]
