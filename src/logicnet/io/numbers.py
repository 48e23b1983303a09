"""Numbers as people write them: decimal commas, grouped digits, yes and no, money and percentages.

One cell seldom shows what it means, since 1,234 has two readings. So a column is first searched for clues, which
`number_clues` lists, and then `read_numbers` reads its cells in their light.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logicnet.io.arrow_columns import holds, normalized, to_numpy
from logicnet.io.cells import TRUTHS

# The clues.
DECIMAL_COMMA = "decimal comma"  # a comma that cannot be grouping thousands, or points that must be
GROUPING_COMMA = "grouping comma"  # something shows that commas group thousands
DECIMAL_POINT = "decimal point"  # a point that cannot be grouping thousands
PADDED = "padded"  # three digits after a point, of which the last is 0
POINTLESS = "pointless"  # a whole number other than 0, under 1,000
NO_UNIT = "no unit"  # a number other than 0 that has no unit
UNIT = "unit "  # followed by a currency or "%"

_COMMA_GROUPS = r"^[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?$"
_POINT_GROUPS = r"^[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?$"
_LAKHS = r"^[+-]?[1-9]\d?(?:,\d\d)+,\d{3}(?:\.\d*)?$"
_WITH_COMMA = r"^[+-]?[\d.]*,[\d,.]+(?:e[+-]?\d+)?$"
_NUMBER = r"^[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity|nan(?:\(\w*\))?)$"  # what Arrow casts

_SYMBOL = r"[a-z]{0,2}\p{Sc}|円|元|%"
_CODE = r"usd|eur|gbp|jpy|cny|chf|cad|aud|inr|sek|nok|dkk|kr\.?|zł|kč"
# A code in front needs its space, since CAD001 is more likely the name of a part.
_WITH_UNIT = (
    rf"^(?P<opening>\(?)(?P<sign>[+-]?) ?(?P<before>{_SYMBOL}|(?:{_CODE}) |) ?(?P<inner>[(+-]?)"
    rf"(?P<digits>[\d.,]*\d) ?(?P<after>{_SYMBOL}|{_CODE}|)(?P<closing>\)?)$"
)
_SAME_CURRENCY = {"us$": "$", "usd": "$", "eur": "€", "gbp": "£", "円": "¥"}
# Where these are written in front, the point is decimal and commas group.
_POINT_CURRENCIES = ("$", "us$", "usd", "£", "gbp", "¥", "₹", "₩")


class ParsedNumbers(NamedTuple):
    """For each cell: its float64 value or NaN, whether it is no number, and whether it could be two."""

    values: np.ndarray
    bad: np.ndarray
    ambiguous: np.ndarray


class _Spellings(NamedTuple):
    """A column's distinct cells. `codes` has each cell's position among them."""

    text: pa.Array  # in lower case, without grouping spaces, and with yes and no as digits
    amounts: pa.Array  # the same, without the unit
    units: pa.Array  # "" where there is none
    point_currency: bool  # whether any has one of `_POINT_CURRENCIES` in front
    codes: np.ndarray


def plain_numbers(cells: pa.Array) -> np.ndarray | None:
    """The values of text cells that are all empty or numbers as programs write them; None if some are not."""
    empty = pc.equal(pc.binary_length(cells), 0)
    if empty.true_count:
        cells = pc.if_else(empty, None, cells)
    try:
        cells[:20].cast(pa.float64())  # a cast goes on past a fault, and slowly
        return to_numpy(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def points_may_group(cells: pa.Array) -> bool:
    """Whether text cells have points, and all would read as well if those grouped thousands, as in 950 and 1.250."""
    pattern = r"^(?:[+-]?(?:[1-9]\d{0,2}\.\d{3}|\d{1,3}))?$"
    if pc.match_substring_regex(cells[:20], pattern).false_count or not holds(cells, "."):
        return False
    return not pc.match_substring_regex(cells, pattern).false_count


def point_clues(cells: pa.Array) -> set[str]:
    """What text cells show about their points, going only by cells that are plain numbers."""
    patterns = {
        DECIMAL_POINT: r"^[+-]?(?:\d*\.(?:\d{1,2}|\d{4,})|(?:0|\d{4,})?\.\d+)$",
        DECIMAL_COMMA: r"^[+-]?\d[\d.]*,\d{1,2}$",
        PADDED: r"^[+-]?[1-9]\d{0,2}\.\d\d0$",
        POINTLESS: r"^[+-]?[1-9]\d{0,2}$",
    }
    return {clue for clue, pattern in patterns.items() if pc.match_substring_regex(cells, pattern).true_count}


def may_have_units(cells: pa.Array) -> bool:
    """False if no text cell is money or a percentage."""
    return pc.match_substring_regex(cells.unique(), rf"(?i)％|{_SYMBOL}|{_CODE}").true_count > 0


def number_clues(cells: pa.Array) -> set[str]:
    """What text cells show about how their numbers are written. The clues of a column are those of all its parts.

    >>> sorted(number_clues(pa.array(["1,5 €", "2 €"])))
    ['decimal comma', 'unit €']
    """
    return _clues(_spellings(cells))


def _clues(found: _Spellings) -> set[str]:
    has_unit = pc.not_equal(found.units, "")

    def match(pattern: str) -> pa.Array:
        return pc.match_substring_regex(found.amounts, pattern)

    clues = {UNIT + _SAME_CURRENCY.get(unit, unit) for unit in found.units.unique().to_pylist() if unit}
    if pc.and_not(match(_WITH_COMMA), match(f"{_COMMA_GROUPS}|{_LAKHS}")).true_count:
        clues.add(DECIMAL_COMMA)
    if has_unit.true_count and pc.and_(has_unit, match(r"^[+-]?\d+\.\d{3}\.\d{3}")).true_count:
        clues.add(DECIMAL_COMMA)
    if found.point_currency or match(r"\d\.|\.\d|,\d+,").true_count:
        clues.add(GROUPING_COMMA)
        if found.point_currency or pc.and_not(match(r"\d\.|\.\d"), match(_POINT_GROUPS)).true_count:
            clues.add(DECIMAL_POINT)
    if pc.and_not(match(r"^[+-]?[0.,]*[1-9][\d.,]*(?:e[+-]?\d+)?$"), has_unit).true_count:
        clues.add(NO_UNIT)
    return clues


def unit_conflict(clues: Collection[str]) -> str | None:
    """What a column mixes that cannot be compared, as in '"$" and "€"'; None if nothing."""
    units = sorted(clue.removeprefix(UNIT) for clue in clues if clue.startswith(UNIT))
    if len(units) > 1:
        return f'"{units[0]}" and "{units[1]}"'
    if units == ["%"] and NO_UNIT in clues:  # 50 may stand for 50% or for 5000%
        return "percentages and plain numbers"
    return None


def read_numbers(cells: pa.Array, missing: Collection[str], clues: Collection[str] | None = None) -> ParsedNumbers:
    """Text cells as numbers. A currency is dropped, and 77% is 0.77, as in a spreadsheet.

    Args:
        cells: Text, with null for a gap.
        missing: The spellings of a gap, in lower case.
        clues: The `number_clues` of the whole column, if `cells` are only a part of it.

    >>> read_numbers(pa.array(["$1,200", "($3.50)", "n/a"]), ["n/a"]).values.tolist()
    [1200.0, -3.5, nan]
    """
    found = _spellings(cells)
    if clues is None:
        clues = _clues(found)
    text = found.text if unit_conflict(clues) else found.amounts
    is_percent = pc.equal(found.units, "%")
    ambiguous = np.zeros(len(text), bool)
    if DECIMAL_COMMA in clues:
        text = _without(text, ".", where=pc.match_substring_regex(text, _POINT_GROUPS))
        text = pc.replace_substring(text, ",", ".")
    else:
        has_comma = pc.match_substring_regex(text, _WITH_COMMA)
        if GROUPING_COMMA not in clues:
            ambiguous |= to_numpy(has_comma)
        is_money = pc.and_not(pc.not_equal(found.units, ""), is_percent)
        if is_money.true_count and DECIMAL_POINT not in clues:  # 1.200 € is more often twelve hundred than not
            ambiguous |= to_numpy(pc.and_(is_money, pc.match_substring_regex(text, r"^[+-]?[1-9]\d{0,2}\.\d{3}$")))
        text = _without(text, ",", where=has_comma)
    if is_percent.true_count:  # dividing by 100 would round twice, and 57.7% would not equal 0.577
        text = pc.if_else(is_percent, _joined(text, "e-2"), text)
    sound = pc.match_substring_regex(text, _NUMBER)
    values = to_numpy(pc.if_else(sound, text, None).cast(pa.float64()))
    bad = ~to_numpy(pc.or_(sound, pc.is_in(text, pa.array(missing))))
    return ParsedNumbers(values[found.codes], bad[found.codes], ambiguous[found.codes])


def _without(text: pa.Array, mark: str, where: pa.Array) -> pa.Array:
    if not where.true_count:
        return text
    return pc.if_else(where, pc.replace_substring(text, mark, ""), text)


def _joined(first: pa.Array, *others: pa.Array | str) -> pa.Array:
    parts = [pa.scalar(part, first.type) if isinstance(part, str) else part for part in (*others, "")]
    return pc.binary_join_element_wise(first, *parts)


def _spellings(cells: pa.Array) -> _Spellings:
    distinct = cells.fill_null("").dictionary_encode()
    # Normalising would turn the footnote in 12² into a digit.
    text = pc.replace_substring_regex(distinct.dictionary, r"\p{No}", "^")
    text = pc.replace_substring(pc.utf8_lower(normalized(text)), "\u2212", "-")
    for _ in range(2):  # matches cannot overlap, so one pass leaves every second gap of 1 234 567
        text = pc.replace_substring_regex(text, "(\\d)[ '\u2019](\\d{3})", r"\1\2")
    digits = pa.array(TRUTHS.values(), text.type).take(pc.index_in(text, pa.array(TRUTHS.keys(), text.type)))
    text = pc.coalesce(digits, text)
    return _Spellings(text, *_split_units(text), to_numpy(distinct.indices))


def _split_units(text: pa.Array) -> tuple[pa.Array, pa.Array, bool]:
    """The `amounts`, `units` and `point_currency` of `_Spellings`."""
    # Matching is far quicker than extracting, and most columns have no unit.
    dressed = text.filter(pc.match_substring_regex(text, r"[^\d.,+-]"))
    no_units = pa.repeat(pa.scalar("", text.type), len(text))
    if not pc.match_substring_regex(dressed, _WITH_UNIT).true_count:
        return text, no_units, False
    found = pc.extract_regex(text, _WITH_UNIT)
    parts = {field.name: pc.struct_field(found, field.name).fill_null("") for field in found.type}
    parts["before"] = pc.ascii_rtrim_whitespace(parts["before"])
    one_unit = pc.xor(pc.equal(parts["before"], ""), pc.equal(parts["after"], ""))
    # Accounts write a loss in brackets, outside or inside the currency.
    signs = _joined(parts["opening"], parts["sign"], parts["inner"], parts["closing"])
    negative = pc.is_in(signs, pa.array(["-", "()"]))
    sound = pc.and_(one_unit, pc.or_(negative, pc.is_in(signs, pa.array(["", "+"]))))
    amounts = _joined(pc.if_else(negative, "-", "").cast(text.type), parts["digits"])
    units = pc.if_else(sound, _joined(parts["before"], parts["after"]), no_units)
    point_currency = pc.and_(sound, pc.is_in(parts["before"], pa.array(_POINT_CURRENCIES))).true_count > 0
    return pc.if_else(sound, amounts, text), units, point_currency
