"""These are the conversions between units that a comparison of sites can recognise."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Conversion:
    """A value in the `large` unit, times `factor` and plus `offset`, is one in the `small` unit.

    Attributes:
        words: A pattern that the names of such columns often match.
        usual: The range in which such a column's typical value lies, in the large unit.
        needs_name: Whether it is too rare, or too near to 1, to be suspected in any other column.
    """

    large: str
    small: str
    factor: float
    offset: float = 0.0
    words: str | None = None
    usual: tuple[float, float] | None = None
    needs_name: bool = False

    def is_suggested_by(self, column: str) -> bool:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", column).casefold()
        return bool(self.words and re.search(self.words, words))

    def is_usual(self, value: float) -> bool:
        return bool(self.usual and self.usual[0] <= value <= self.usual[1])


def normalise_unit(unit: str) -> str:
    """Return one form for the usual ways to write a unit or a currency after a number."""
    bare = re.sub(r"(?<=[a-z]{2})s$", "", unit.casefold().replace("μ", "u").strip("°. "))
    return _UNIT_SYNONYMS.get(bare, bare)


_UNIT_SYNONYMS = {
    "usd": "$", "us$": "$", "eur": "€", "gbp": "£", "pound": "lb", "kilo": "kg", "inche": "in",
    "inch": "in", "y": "year", "yr": "year", "mo": "month", "d": "day", "h": "hour", "hr": "hour",
}  # fmt: skip

_MASS = r"weight|\bwe?g?t\b|\bmass\b|\bkg\b|\blbs?\b|gewicht|poids|peso"
_LENGTH = r"height|\bhg?t\b|length|width|waist|girth|diameter|stature|\bcm\b|inch"
_DURATION = r"\bage\b|tenure|duration|\bterm\b|years?\b|months?\b"
_TEMPERATURE = r"\b[a-z]?temp|temperat|fever|celsius|fahrenheit"

SCALINGS = (
    Conversion("kilograms", "pounds", 1 / 0.45359237, words=_MASS, usual=(45, 110)),
    Conversion("inches", "centimetres", 2.54, words=_LENGTH, usual=(55, 75)),
    Conversion("years", "months", 12, words=_DURATION, usual=(1, 90)),
    Conversion("mmol/L of glucose", "mg/dL", 18.016, words=r"\bglu|glyc|sugar", usual=(4, 12)),
    Conversion(
        "mmol/L of cholesterol", "mg/dL", 38.67, words=r"\bt?chol|cholest|\b[hl]dl", usual=(1, 8)
    ),
    Conversion(
        "mg/dL of creatinine", "µmol/L", 88.4, words=r"\bs?crea|creatin|\bs?cr\b", usual=(0.6, 2)
    ),
    Conversion("tens", "ones", 10, words=r"h(a?emoglobin|g?b\b)|albumin|protein|\b[cm]m\b"),
    Conversion("fractions", "percent", 100, words=r"perc|pct|\brat(e|io)\b|share", usual=(0, 1)),
    Conversion("metres", "centimetres", 100, words=_LENGTH, needs_name=True),
    Conversion("thousands", "ones", 1e3),
    Conversion("millions", "ones", 1e6),
    Conversion("metres", "inches", 1 / 0.0254, words=_LENGTH, needs_name=True),
    Conversion("inches", "millimetres", 25.4, words=_LENGTH + "|rain|precip", needs_name=True),
    Conversion("metres", "feet", 1 / 0.3048, words=_LENGTH + "|altitude|elevat", needs_name=True),
    Conversion(
        "miles", "kilometres", 1.609344, words=r"\bdist(ance)?\b|mile|speed|\bkm", needs_name=True
    ),
    Conversion("years", "days", 365.25, words=_DURATION + r"|days?\b", needs_name=True),
    Conversion("weeks", "days", 7, words=r"weeks?\b|days?\b|gestation", needs_name=True),
    Conversion("hours", "minutes", 60, words=r"time|duration|hours?\b|minutes", needs_name=True),
    Conversion(
        "mmol/L of triglycerides", "mg/dL", 88.57, words=r"\btrig\b|trigl|\btg\b", needs_name=True
    ),
    Conversion("mg/dL of bilirubin", "µmol/L", 17.1, words=r"\bt?bili", needs_name=True),
)

# The `duration` of survival or of counts has only these. Its role suggests a time, under any name.
_ANY_NAME = ".*"
DURATION_SCALINGS = (
    Conversion("years", "months", 12, words=_ANY_NAME),
    Conversion("years", "weeks", 365.25 / 7, words=_ANY_NAME),
    Conversion("years", "days", 365.25, words=_ANY_NAME, usual=(0.1, 50)),
    Conversion("months", "days", 365.25 / 12, words=_ANY_NAME, usual=(1, 300)),
    Conversion("weeks", "days", 7, words=_ANY_NAME),
    Conversion("days", "hours", 24, words=_ANY_NAME),
    Conversion("hours", "minutes", 60, words=_ANY_NAME),
    Conversion("thousands", "ones", 1e3),
    Conversion("millions", "ones", 1e6),
)

TEMPERATURES = (
    Conversion("Celsius", "Fahrenheit", 1.8, offset=32, words=_TEMPERATURE, usual=(-40, 45)),
    Conversion("Celsius", "kelvin", 1, offset=273.15, words=_TEMPERATURE, needs_name=True),
)
