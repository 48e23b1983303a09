"""The part of a fit's page about its columns: what each was taken for, and how much it matters."""

from typing import Any

from logicnet.report.wording import Item, Verdict, counted

MOST_LISTED = 1_000
LOST = {"log_loss": "log loss rises by", "r2": "R² falls by"}
LEFT_OUT = {
    "identifier": "an identifier",
    "copy": "a copy of the target",
    "uninformative": "it has one value, or none that recurs",
    "ignored": "ignored, as asked",
    "reserved": "it holds the rows' weights, groups or times",
}


def feature_view(records: list[dict[str, Any]], importance: dict[str, Any] | None) -> dict[str, Any] | None:
    """What the template shows, from a summary's "features" and the importances, of which either may be lacking."""
    lost = importance["lost"] if importance else {}
    records = records or [{"name": name} for name in lost]
    if not records:
        return None
    most = max([0, *lost.values()])
    used = []
    left_out = []
    for record in records:
        if reason := record.get("left_out"):
            left_out.append({"name": record["name"], "reason": LEFT_OUT[reason], "target": record.get("target")})
            continue
        value = lost.get(record["name"])
        line = {"name": record["name"], "kind": record.get("kind"), "missing": record.get("missing"), "lost": value}
        used.append(line | {"share": value / most if value and most else 0})
    used.sort(key=lambda line: -(line["lost"] or 0))
    return {
        "count": len(used),
        "used": used[:MOST_LISTED],
        "has_gaps": any(line["missing"] for line in used),
        "digits": 3 if most >= 0.05 else 5,
        "left_out": left_out[:MOST_LISTED],
        "measure": LOST[importance["metric"]] if importance else None,
        "rows": importance["rows"] if importance else None,
    }


def feature_verdicts(records: list[dict[str, Any]]) -> list[Verdict]:
    """A warning about features that look too good to be known in advance."""
    items = [
        Item(record["name"], f'It settles "{record["target"]}" in the training rows.')
        for record in records
        if record.get("target") and not record.get("left_out")
    ]
    if not items:
        return []
    text = "If it is only known afterwards, the score is too good to be true. Then fit again, and ignore it."
    return [Verdict("leak", "warning", f"{counted(len(items), 'feature')} may give a target away", text, items)]
