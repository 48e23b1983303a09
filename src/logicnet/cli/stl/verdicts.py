"""What `logicnet stl check` reports, as JSON and as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from logicnet.cli.output import note, print_table, printable
from logicnet.errors import did_you_mean
from logicnet.stl.formula import Formula
from logicnet.stl.monitoring.monitor import LogMonitor, Outcome, Stretch
from logicnet.stl.monitoring.requirements import Requirement
from logicnet.stl.readers.recording import Recording

_SEVERITY = ("violated", "inconclusive", "holds")


def worst_of(outcomes: Sequence[Outcome]) -> int:
    """The position of the outcome with the worst verdict, and among those the least robustness."""
    return min(range(len(outcomes)), key=lambda i: (_SEVERITY.index(outcomes[i].verdict), outcomes[i].robustness))


def check_report(
    requirements: Sequence[Requirement], logs: Sequence[LogMonitor], outcomes: Sequence[Sequence[Outcome]], most: int
) -> dict[str, Any]:
    """The result of a check.

    Args:
        requirements: What was checked.
        logs: What it was checked on.
        outcomes: For each requirement, its outcome on each log.
        most: The most gaps, and places of failure, to list for a log.
    """
    entries: list[dict[str, Any]] = []
    for requirement, own in zip(requirements, outcomes, strict=True):
        worst = own[worst_of(own)]
        # A trigger that any log holds has been put to the test.
        idle = [part for part in own[0].idle_triggers if all(part in outcome.idle_triggers for outcome in own)]
        entry = {
            "name": requirement.name,
            "formula": str(requirement.checked),
            "verdict": worst.verdict,
            "robustness": worst.robustness,
            "vacuous": bool(idle),
            "idle_triggers": list(map(str, idle)),
            "recordings": [_on_one_log(log.recording, outcome) for log, outcome in zip(logs, own, strict=True)],
        }
        entries.append(entry)
        _note_misspelt_modes(requirement, logs, own)
    recordings = []
    for index, log in enumerate(logs):
        parts = [entry["recordings"][index] for entry in entries]
        violations = sorted((place for part in parts for place in part["violations"]), key=lambda place: place["first"])
        summary = {
            "name": log.recording.name,
            "holds": all(part["verdict"] == "holds" for part in parts),
            "robustness": min(part["robustness"] for part in parts),
            "violations": violations[:most],
        }
        recordings.append(summary | _gaps(log, most))
    checked = tuple(requirement.checked for requirement in requirements)
    return {
        "holds": all(recording["holds"] for recording in recordings),
        "requirements": entries,
        "formula": str(checked[0] if len(checked) == 1 else Formula("and", checked)),
        "recordings": recordings,
    }


def _on_one_log(recording: Recording, outcome: Outcome) -> dict[str, Any]:
    places = [_place(recording, stretch) for stretch in outcome.places]
    return {
        "name": recording.name,
        "verdict": outcome.verdict,
        "robustness": outcome.robustness,
        "vacuous": outcome.vacuous,
        "places": outcome.place_count,
        "violations": places if outcome.verdict == "violated" else [],
        "undecided": places if outcome.verdict == "inconclusive" else [],
    }


def _place(recording: Recording, stretch: Stretch) -> dict[str, Any]:
    return {"part": str(stretch.part), "worst": stretch.worst} | _span(recording, stretch.first, stretch.last)


def _span(recording: Recording, first: int, last: int) -> dict[str, Any]:
    span: dict[str, Any] = {"first": first, "last": last}
    if recording.times is not None:
        for key, stamp in (("from", recording.times[first]), ("to", recording.times[last])):
            span[key] = stamp if isinstance(stamp, str) else float(stamp)
    return span


def _gaps(log: LogMonitor, most: int) -> dict[str, Any]:
    """The longest gaps, in order of time, and the number of all."""
    found = log.gaps()
    unit = "samples" if log.ticks.seconds is None else "seconds"
    listed: list[dict[str, Any]] = []
    for gaps in found:
        for index in gaps.lengths.argsort()[::-1][:most]:
            span = _span(log.recording, int(gaps.after[index]), int(gaps.until[index]))
            listed.append({"signals": list(gaps.signals), unit: float(f"{gaps.lengths[index]:.9g}")} | span)
    longest = sorted(listed, key=lambda gap: gap[unit], reverse=True)[:most]
    return {
        "gaps": sorted(longest, key=lambda gap: gap["first"]),
        "gap_count": sum(len(gaps.lengths) for gaps in found),
        "gaps_bridged": log.max_gap is None,
    }


def _note_misspelt_modes(requirement: Requirement, logs: Sequence[LogMonitor], outcomes: Sequence[Outcome]) -> None:
    for signal, word in outcomes[0].unseen_modes:
        if all((signal, word) in outcome.unseen_modes for outcome in outcomes):
            nearest = did_you_mean(word, logs[0].recording.vocabularies[signal])
            note(printable(f'note: in "{requirement.name}", {signal} is never "{word}".{nearest}'))


def print_report(report: Mapping[str, Any]) -> None:
    """Each requirement with its verdict on each log, then the gaps, and a summary if there is much."""
    entries = report["requirements"]
    for entry in entries:
        print(printable(f"{entry['name']}: {entry['formula']}"))
        for result in entry["recordings"]:
            _print_result(result)
        for trigger in entry["idle_triggers"]:
            print(printable(f"  vacuous: {trigger} never occurs"))
        if len(entry["recordings"]) > 1:
            passed = sum(result["verdict"] == "holds" for result in entry["recordings"])
            print(f"{passed} of {len(entry['recordings'])} satisfy the formula.")
        if len(entries) > 1:
            print()
    for recording in report["recordings"]:
        _print_gaps(recording)
    if len(entries) > 1:
        rows = []
        for entry in entries:
            verdict = entry["verdict"] + (", vacuous" if entry["vacuous"] else "")
            rows.append({"requirement": entry["name"], "verdict": verdict, "robustness": entry["robustness"]})
        print_table(rows)


def _print_result(result: Mapping[str, Any]) -> None:
    print(printable(f"{result['name']}: {result['verdict']}, robustness {result['robustness']:.6g}"))
    for place in result["violations"]:
        print(printable(f"  {_where(place)}: {place['part']} fails by {0.0 - place['worst']:.6g}"))
    for place in result["undecided"]:
        print(printable(f"  {_where(place)}: {place['part']} depends on what comes past the signal's end or in a gap"))
    unlisted = result["places"] - len(result["violations"]) - len(result["undecided"])
    if unlisted:
        print(f"  and {unlisted:,} more; --places lists more of them.")


def _print_gaps(recording: Mapping[str, Any]) -> None:
    if not recording["gaps"]:
        return
    effect = "values were held; --max-gap makes them unknown" if recording["gaps_bridged"] else "values are unknown"
    print(printable(f"{recording['name']}: gaps: {recording['gap_count']:,}, in which {effect}"))
    for gap in recording["gaps"]:
        length = f"{gap['seconds']:g} s" if "seconds" in gap else f"{gap['samples']:g} rows"
        print(printable(f"  {_where(gap)}: no sample of {', '.join(gap['signals'])} for {length}"))


def _where(span: Mapping[str, Any]) -> str:
    if span["first"] == span["last"]:
        samples = f"sample {span['first']}"
        times = f"{span.get('from')}"
    else:
        samples = f"samples {span['first']} to {span['last']}"
        times = f"{span.get('from')} to {span.get('to')}"
    return f"{samples} (time {times})" if "from" in span else samples
