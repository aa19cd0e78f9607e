"""This module finds the columns that only number or name a file's rows.

A model must not learn from those: in a file that is sorted by class, the row number gives the class
away. Neither the values nor the header alone can tell, since years count up too, and `ward_id` may
be a useful category. So the more a header says, the less the values need to show.
"""

import re
from enum import Enum, auto

import numpy as np

from dsbo_node.data.tables.columns.column_types import FEW_LEVELS, Numbers

MIN_ROWS_FOR_A_PATTERN = 30  # Fewer values may be all different, or count up, by chance.
USUAL_YEARS = (1500, 2200)
# Different values show a counter only if chance would have given so many pairs of equal ones.
MIN_REPEATS_BY_CHANCE = 10
MAX_MEAN_STEP = 50

_RECORD = (
    "row|record|rec|case|patient|pat|subject|subj|participant|person|respondent|sample|obs|"
    "observation|customer|client|user|member|employee|student|account|order|invoice|ticket|"
    "transaction|encounter|entry|serial|seq|sequence|line|item|study|chart|accession|ref|reference"
)
_NUMBER = "no|nr|num|number|#"
_ID_HEADER = re.compile(
    rf"(.* )?(id|uid|uuid|guid|identifier)|id .*|pid|mrn|seqn|rownames?|unnamed( \d+)*|index|idx"
    rf"|(index )?level 0|row|#|({_RECORD}) ?(id|key|index|idx|{_NUMBER})"
)
_POSSIBLE_ID_HEADER = re.compile(rf"{_RECORD}|(.* )?(key|code|idx|{_NUMBER})")
_QUANTITY_WORD = re.compile(
    r"\b(year|yr|month|week|day|hour|minute|second|time|date|period|age|duration|tenure|price|cost|"
    r"amount|income|salary|dose|dosage|mg|kg|cm|km|weight|height|length|depth|distance|size|area|"
    r"volume|temp|temperature|pressure|speed|score|count|quantity|rate|percent|level|value|"
    r"wage|pay|earning|revenue|sale|mileage)s?\b"
    r"|^(19|20)\d\d$"
)


class Header(Enum):
    """This is what a column's name says about whether it identifies the rows."""

    ID = auto()  # Examples are `id`, `PassengerId` and `record_no`.
    POSSIBLE_ID = auto()  # Examples are `patient` and `policy_number`.
    NEUTRAL = auto()
    QUANTITY = auto()  # Examples are `year` and `dose_mg`.


def split_header(name: str) -> str:
    """Return a header's words in lower case, with single spaces between them."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return " ".join(re.findall(r"[^\W_]+|#", spaced))


def classify_header(name: str) -> Header:
    words = split_header(name)
    if _ID_HEADER.fullmatch(words):
        return Header.ID
    if _QUANTITY_WORD.search(words):
        return Header.QUANTITY
    return Header.POSSIBLE_ID if _POSSIBLE_ID_HEADER.fullmatch(words) else Header.NEUTRAL


def are_identifying_numbers(name: str, values: Numbers, max_levels: int) -> bool:
    """Say whether a numeric column with this name holds row numbers or record ids."""
    if values[0] % 1 > 0:  # This rules out most columns at once.
        return False
    header = classify_header(name)
    if header is Header.QUANTITY:
        return False
    if header is Header.NEUTRAL:
        return _are_serial_numbers(values)
    distinct = np.unique(values[~np.isnan(values)])
    if (distinct % 1).any():
        return False
    if header is Header.ID:
        return len(distinct) > max(FEW_LEVELS, min(max_levels, len(values) / 2))
    return len(distinct) == len(values) >= MIN_ROWS_FOR_A_PATTERN


def _are_serial_numbers(values: Numbers) -> bool:
    """Say whether the values are those of a counter, in any order and with any rows removed.

    Measurements that lie so close together would repeat by chance, and a counter never does.
    """
    values = values[~np.isnan(values)]
    count = len(values)
    if count < MIN_ROWS_FOR_A_PATTERN:
        return False
    low, high = values.min(), values.max()
    widest_span = count * min(count / 2 / MIN_REPEATS_BY_CHANCE, MAX_MEAN_STEP)
    are_years = USUAL_YEARS[0] < low and high < USUAL_YEARS[1]
    if not count <= high - low + 1 <= widest_span or low < 0 or are_years or (values % 1).any():
        return False
    # Values in steps of 5 or 10 are more likely the settings of an experiment.
    return bool(np.diff(np.sort(values)).min() == 1)
