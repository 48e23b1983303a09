"""The part of a fit's page about its errors: recall and precision, confusion, calibration and residuals."""

from math import sqrt
from typing import Any

from logicnet.report.charts import Line, line_chart
from logicnet.report.wording import Item, Verdict, counted, percent

SURE = 3  # standard errors, since up to ten bins are tested
NOTABLE_GAP = 0.05  # between a probability and how often it comes true
HALF_PAGE = 28  # characters in the headings of a confusion matrix that fits beside its table
WHOLE_PAGE = 80  # past which its headings stand upright
FEWEST_CASES = 100  # before probabilities are called sound
FEWEST_MISSED = 10  # rows of a value that is never found, before that is a finding


def performance_view(found: dict[str, Any], headline: str) -> dict[str, Any]:
    """What the template shows of a summary's "performance"."""
    return {
        "weighted": found["weighted"],
        "left_out": found["left_out"],
        "tallies": [_tally(tally, found["positive"], headline) for tally in found["tallies"]],
        "numbers": [number | {"charts": _residual_charts(number)} for number in found["numbers"]],
        "calibration": _calibration(found["calibration"], found["positive"]),
    }


def performance_verdicts(found: dict[str, Any]) -> list[Verdict]:
    """A warning about the values of a class that the model never finds. Among many labels, that is usual."""
    items = []
    for tally in found["tallies"]:
        for line in tally["lines"]:
            if tally["kind"] != "labels" and line["actual"] >= FEWEST_MISSED and not line["found"]:
                items.append(Item(f"{tally['output']} = {line['name']}", f"It misses all {line['actual']:,.0f}."))
    if not items:
        return []
    return [Verdict("never_found", "warning", f"The model never finds {counted(len(items), 'value')}", "", items)]


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _tally(tally: dict[str, Any], positive: str | None, headline: str) -> dict[str, Any]:
    lines = []
    for line in tally["lines"]:
        shares = {
            "recall": _ratio(line["found"], line["actual"]),
            "precision": _ratio(line["found"], line["named"]),
            "f1": _ratio(2 * line["found"], line["actual"] + line["named"]),
        }
        lines.append(line | shares)
    names = tally["confusion"]["names"]
    matrix = []
    counts = tally["confusion"]["counts"]
    for name, row in zip([*names, None], counts, strict=False):  # None for the pooled rest
        matrix.append({"name": name, "cells": [(count, _ratio(count, sum(row)) or 0) for count in row]})
    characters = sum(max(len(name), 4) for name in names)
    of_interest = next((line for line in lines if line["name"] == positive), None)
    return tally | {
        "lines": lines,
        "matrix": matrix,
        "of_interest": of_interest,
        "is_wide": characters > HALF_PAGE,
        "is_turned": characters > WHOLE_PAGE,
        "misses_most": tally["kind"] == "labels" and counts[1][0] > counts[1][1] and headline != "f1",
    }


def _calibration(bins: list[dict[str, Any]], positive: str | None) -> dict[str, Any] | None:
    """The reliability diagram, and a sentence on its widest gap that chance does not explain."""
    if not bins:
        return None
    curve = Line("this model", [each["said"] for each in bins], [each["true"] for each in bins], dotted=True)
    what = "probability" if positive is None else f'probability of "{positive}"'
    lines = [curve, Line("perfect", [0, 1], [0, 1])]
    chart = line_chart("Calibration", what, "how often it came true", lines, shares=True, x_kind="share")

    def gap(each: dict[str, Any]) -> float:
        error = sqrt(max(each["said"] * (1 - each["said"]), 1 / each["count"]) / each["count"])
        distance = abs(each["true"] - each["said"])
        return distance if distance > max(SURE * error, NOTABLE_GAP) else 0.0

    worst = max(bins, key=gap)
    text = f"As far as these rows show, yes. Every gap below is under {100 * NOTABLE_GAP:.0f} points, or may be chance."
    if sum(each["count"] for each in bins) < FEWEST_CASES:
        text = "There are too few rows to tell."
    if gap(worst):
        text = (
            f"Not at face value. Where the model said about {percent(worst['said'])}, it "
            f"came true in {percent(worst['true'])} of {counted(worst['count'], 'case')}."
        )
    return {"chart": chart, "text": text, "bins": bins}


def _residual_charts(number: dict[str, Any]) -> list[dict[str, Any] | None]:
    name = number["output"]
    answers, low, middle, high = zip(*number["bins"], strict=True)
    by_answer = [
        Line("median", answers, middle, dotted=True),
        Line("9 in 10 are below", answers, high),
        Line("1 in 10 is below", answers, low),
    ]
    edges = number["histogram"]["edges"]
    shares = number["histogram"]["shares"]
    # The outline of the bars: each edge twice, at the height on its left and then on its right.
    outline = Line("rows", [edge for edge in edges for _ in "lr"], [0, *(share for share in shares for _ in "lr"), 0])
    residual = f"true {name} less the answer"
    return [
        line_chart(f"Errors in {name}, by answer", "answer", residual, by_answer, x_kind="amount"),
        line_chart(f"Errors in {name}", residual, "share of the rows", [outline], shares=True, x_kind="amount"),
    ]
