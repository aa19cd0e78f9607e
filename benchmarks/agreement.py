"""Count the false alarms and the misses of the comparison of sites, on real tables.

Each table is divided by one of its columns, so its sites really differ but use the same units. Any
disagreement is then a false alarm. After that, one column at a time is converted at one site or at
half of them, also among four sites whose rows are dealt out at random. The refusal is exact if it
names just those sites and the right factor.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import show
from benchmarks.real_tables import data_folder
from dsbo_node.config.data import TableData
from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.data.tables.agreement.comparison import compare_sites
from dsbo_node.data.tables.agreement.measuring import profile_table
from dsbo_node.data.tables.agreement.profiles import TableProfile
from dsbo_node.data.tables.columns.column_types import CategoricalColumn
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.name_normalisation import normalise_name

ADULT = (
    "age workclass fnlwgt education schooling marital occupation relationship race sex gain loss "
    "hours country income"
)
HEART = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal disease"
# Each table has its target, the columns that divide it, and the columns that are left out.
TABLES = {
    "heart": ("disease", ["hospital"], []),
    "stroke": ("outcome", ["COUNTRY"], []),
    "exam": ("normexam", ["school"], ["rownames", "student"]),
    "telco": ("Churn", ["Contract", "InternetService", "PaymentMethod", "Churn"], ["customerID"]),
    "california": ("median_house_value", ["ocean_proximity"], []),
    "adult": ("income", ["workclass", "race", "education", "marital", "sex", "income"], []),
    "diamonds": ("price", ["cut", "color", "clarity"], []),
    "bike": ("cnt", ["season", "yr", "weathersit", "workingday"], ["instant", "dteday"]),
    "credit": (None, ["EDUCATION", "MARRIAGE"], ["ID"]),
    "rotterdam": ("death", ["year", "meno", "size", "chemo"], ["rownames", "pid"]),
    "magic": (None, [None], []),
}
# Every quantity gets each of these, whatever it measures, so its name is seldom a hint.
CONVERSIONS = {
    "pounds": (1 / 0.45359237, 0),
    "inches": (1 / 2.54, 0),
    "months": (12, 0),
    "mmol/L of glucose": (1 / 18.016, 0),
    "mmol/L of cholesterol": (1 / 38.67, 0),
    "µmol/L of creatinine": (88.4, 0),
    "percent": (100, 0),
    "thousands": (0.001, 0),
    "Fahrenheit": (1.8, 32),
}
SMALL_SITE_ROWS = 30
SETTINGS = TableData(name="table", target="target", max_levels=10_000)


def _read(name: str) -> pd.DataFrame:
    folder = data_folder("tables")
    if name == "heart":
        files = sorted((folder / "heart").glob("processed.*"))
        frames = [pd.read_csv(file, names=HEART.split(), na_values="?") for file in files]
        return pd.concat(frame.assign(hospital=number) for number, frame in enumerate(frames))
    if name == "adult":
        return pd.read_csv(folder / "adult.data", names=ADULT.split(), skipinitialspace=True)
    return pd.read_csv(folder / f"{name}.csv", na_values=" ")


def _to_table(frame: pd.DataFrame, target: str) -> TypedTable:
    columns = {}
    for name, cells in frame.items():
        if pd.api.types.is_numeric_dtype(cells):
            columns[normalise_name(name)] = cells.to_numpy(float)
        else:
            codes, levels = pd.factorize(cells)
            columns[normalise_name(name)] = CategoricalColumn(list(levels), codes.astype(np.int32))
    labels = columns.pop(normalise_name(target))
    return TypedTable(Path(), np.arange(len(frame)), {}, columns, target=labels)


def _iterate_splits() -> Iterator[tuple[str, list[TypedTable], list[TypedTable]]]:
    """Yield each split's name, its sites, and small samples of those sites."""
    for name, (target, dividers, unused) in TABLES.items():
        frame = _read(name).drop(columns=unused)
        target = target or frame.columns[-1]
        for divider in dividers:
            groups = [rows for _, rows in frame.groupby(divider or target)]
            groups = [rows for rows in groups if len(rows) >= SMALL_SITE_ROWS]
            samples = [rows.sample(SMALL_SITE_ROWS, random_state=0) for rows in groups]
            whole, small = ([_to_table(rows, target) for rows in x] for x in (groups, samples))
            yield f"{name} by {divider or 'class'}", whole, small


def _profile(number: int, table: TypedTable) -> TableProfile:
    return profile_table(f"site-{number}", table, SETTINGS, MIN_ROWS)


def _convert(
    profile: TableProfile, table: TypedTable, column: str, scale: float, offset: float
) -> TableProfile:
    """Return a site's profile after the conversion of one column."""
    converted = replace(table, features={column: table.features[column] * scale + offset})
    own = profile_table(profile.site, converted, SETTINGS, MIN_ROWS)
    return replace(own, columns=profile.columns | {column: own.columns[column]})


def _plant(tables: list[TypedTable]) -> Iterator[tuple[str, str]]:
    """Convert each quantity at the last site, or the last half, and yield what comes of it."""
    profiles = [_profile(number, table) for number, table in enumerate(tables)]
    for column in tables[0].features:
        numbers = [profile.columns[column].numbers for profile in profiles]
        if not all(each and each.log_deviation and not each.has_few_values for each in numbers):
            continue
        counts = sorted({1, len(tables) // 2})
        for (unit, (scale, offset)), count in product(CONVERSIONS.items(), counts):
            changed = [
                _convert(profile, table, column, scale, offset)
                for profile, table in zip(profiles[-count:], tables[-count:], strict=True)
            ]
            found = compare_sites(profiles[:-count] + changed, SETTINGS)
            found = [each for each in found if each.column == column]
            named = {site for each in found for site in each.sites}
            factors = [each.site_settings.get("scale", {}).get(column, 1) for each in found]
            if not found:
                yield unit, "missed"
            elif named == {each.site for each in changed} and np.allclose(factors, 1 / scale):
                yield unit, "exact"
            else:
                yield unit, "inexact"


def agreement() -> None:
    alarms, comparisons = Counter(), Counter()
    outcomes = {"natural": Counter(), "random": Counter()}
    for name, whole, small in _iterate_splits():
        for size, tables in (("whole", whole), (f"{SMALL_SITE_ROWS}-row", small)):
            profiles = [_profile(number, table) for number, table in enumerate(tables)]
            pairs = list(combinations(profiles[:8], 2))
            for grouping, runs in (("all", [profiles]), ("two", pairs)):
                for sites in runs:
                    found = compare_sites(sites, SETTINGS)
                    comparisons[size, grouping] += 1
                    alarms[size, grouping] += bool(found)
                    if found and size == "whole":
                        show(f"false alarm in {name}, {grouping} sites", found[0].message)
        outcomes["natural"].update(_plant(whole[:6]))
    for name, (target, _, unused) in TABLES.items():
        frame = _read(name).drop(columns=unused).sample(frac=1, random_state=0)
        shares = [frame.iloc[site::4] for site in range(4)]
        outcomes["random"].update(_plant([_to_table(x, target or x.columns[-1]) for x in shares]))
    for (size, grouping), count in comparisons.items():
        show(
            f"false alarms, {size} sites, {grouping} at a time",
            f"{alarms[size, grouping]} of {count}",
        )
    for sites, unit in product(outcomes, CONVERSIONS):
        exact, inexact, missed = (outcomes[sites][unit, x] for x in ("exact", "inexact", "missed"))
        show(f"{unit}, {sites} sites: exact; inexact; missed", f"{exact}; {inexact}; {missed}")
