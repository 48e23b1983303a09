"""Files of requirements, and their verdicts on logs."""

import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from stl import stl_oracle as oracle

from logicnet import RuleError
from logicnet.stl import check_log
from logicnet.stl.monitoring.requirements import parse_requirements

LOG = """time,temp,mode,req,ack,pressure
0.00,60,IDLE,off,False,
0.13,61,idle,off,False,3.0
0.21,,RUN,on,False,
0.95,97,RUN,off,True,3.2
1.30,70,RUN,off,False,
1.42,70,IDLE,on,False,3.1
"""
REQUIREMENTS = """# The pump
const top = 95
let patience = 800ms
let running = mode == RUN

REQ-1 cool: always(running ->
    temp < top)      # a comment: with a colon
answer: always(req -> eventually[0,patience] ack)
safe stop: always(mode == STOP -> pressure < 1)
steady: abs(rate(pressure)) < 0.5;  primed: pressure > 2.5
"""


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(run, log, requirements, *options):
    Path("log.csv").write_text(log)
    Path("all.stl").write_text(requirements)
    status, out, error = run("stl", "check", "log.csv", "--formula-file", "all.stl", "--json", *options)
    assert status in (0, 1), error
    return json.loads(out)


def read(text):
    return [(requirement.name, str(requirement.formula)) for requirement in parse_requirements(text)]


def test_each_requirement_has_its_verdict_margin_place_and_plot(run):
    report = check(run, LOG, REQUIREMENTS, "--plot", "plots", "--out", "trace.csv")
    assert [(r["name"], r["verdict"], r["robustness"], r["vacuous"]) for r in report["requirements"]] == [
        ("REQ-1 cool", "violated", -2, False),
        ("answer", "inconclusive", -1, False),
        ("safe stop", "holds", None, True),
        ("steady", "holds", pytest.approx(0.5 - 0.2 / 0.82), False),
        ("primed", "holds", 0.5, False),
    ]
    cool, answer = (entry["recordings"][0] for entry in report["requirements"][:2])
    assert [(v["from"], v["to"], v["worst"]) for v in cool["violations"]] == [(0.95, 0.95, -2)]
    assert [place["from"] for place in answer["undecided"]] == [1.42] and not report["holds"]
    assert all(Path(entry["plot"]).read_bytes().startswith(b"\x89PNG") for entry in report["requirements"])
    assert "robustness_safe stop" in Path("trace.csv").read_text()
    status, out, error = run("stl", "check", "log.csv", "--formula-file", "all.stl")
    assert status == 1 and "vacuous: mode == STOP never occurs" in out and 'mode is never "STOP"' in error


def test_verdicts_agree_with_three_valued_logic():
    rng, seen = random.Random(0), Counter()
    for _ in range(400):
        node = ("always", [oracle.generate(rng, 2)], 0, rng.choice([0, 2, np.inf]), None)
        # No comparison is ever on its boundary.
        x, y = ([rng.randint(-6, 10) / 4 + offset for _ in range(4)] for offset in (0.01, 0.003))
        worst, best = oracle.possible_truths(node, x, y)[0]
        wanted = "holds" if worst else "inconclusive" if best else "violated"
        outcome = check_log(oracle.text(node), {"x": x, "y": y})["formula"]
        assert outcome.verdict == wanted and bool(outcome.places) == (wanted != "holds"), oracle.text(node)
        if np.isfinite(oracle.trace(node, x, y)[0]):
            assert outcome.robustness == oracle.trace(node, x, y)[0]
        seen[wanted] += 1
    assert min(seen.values()) > 20 and len(seen) == 3


@pytest.mark.parametrize(
    ("text", "verdict", "vacuous"),
    [
        ("eventually(x > 9)", "violated", False),
        ("eventually[0,2.5s](x > 9)", "violated", False),
        ("eventually[0,2.6s](x > 9)", "inconclusive", False),
        ("eventually[0,9s](x > 2)", "holds", False),
        ("always[0,9s](x < 3)", "violated", False),
        ("always(x > 2 -> next(x > 0))", "inconclusive", False),
        ("always((x > 0) <-> eventually[0,1s](x > 2))", "violated", False),
        ("always((x > 2) xor always[0,1s](x > 5))", "violated", False),
        ("always(x > 2 -> rise(always[0,1s](x > 2)))", "inconclusive", False),
        ("always[0,1s](x > 2 -> x > 9)", "holds", True),
        ("always(x > 2 -> (x < 2 -> x > 9))", "holds", True),
        ("always(not(x > 5) or x < 0) and always(x > 0)", "holds", True),
        ("always(x > 2 -> x > 1)", "holds", False),
    ],
)
def test_the_end_of_the_log_and_idle_triggers(text, verdict, vacuous):
    outcome = check_log(text, {"x": [1, 2, 3]}, times=[0, 0.4, 2.5])["formula"]
    assert (outcome.verdict, outcome.vacuous) == (verdict, vacuous)


def test_a_signal_counts_from_its_first_sample():
    signals = {"a": [9, 1, 1], "b": [None, None, 5]}
    outcomes = check_log("both: always(a < 5 and b > 0)\nearly: eventually[0,1](b > 0)\nb: b > 0", signals)
    assert [outcome.verdict for outcome in outcomes.values()] == ["violated", "violated", "holds"]


def test_a_gap_is_reported_and_past_a_stated_length_is_unknown(run):
    times = [*np.arange(20) / 10, *(7 + np.arange(20) / 10)]
    log = "time,x\n" + "".join(f"{time},{3 if time > 8.5 else 1}\n" for time in times)
    requirements = "low: x < 5\nlower: x < 2\nfirst: always[0,2.3s](x < 5)"

    def verdicts(*options):
        report = check(run, log, requirements, *options)
        gaps = [(gap["from"], gap["to"], gap["seconds"]) for gap in report["recordings"][0]["gaps"]]
        return [entry["verdict"] for entry in report["requirements"]], gaps

    assert verdicts() == (["holds", "violated", "holds"], [(1.9, 7, 5.1)])
    assert verdicts("--max-gap", "400ms") == (["inconclusive", "violated", "holds"], [(1.9, 7, 5.1)])
    assert verdicts("--max-gap", "5.1") == (["holds", "violated", "holds"], [])


def test_stamps_of_an_unknown_unit_are_not_guessed(run):
    log = "timestamp,x\n0,1\n900,1\n2100,5\n"
    assert check(run, log, "eventually[0,2s](x > 2)", "--time-unit", "ms")["requirements"][0]["verdict"] == "violated"
    status, _, error = run("stl", "check", "log.csv", "--formula-file", "all.stl")
    assert status == 2 and "--time-unit" in error


def test_modes_that_look_like_truths_stay_modes(run):
    report = check(run, "gear,x\nN,1\nF,7\nN,1\n", "neutral: gear == N -> x < 2\ndrive: gear != D")
    assert [entry["verdict"] for entry in report["requirements"]] == ["holds", "holds"]


def test_an_rtamt_file_has_rtamt_s_meaning(run):
    text = """/* A silo */
    specification Silo
        from sensors.msg import Reading
        input float fill   output float out
        Reading valve
        @topic(fill, plant/fill)
        const float full = 40.0   const int wait = 2
        tonnes = fill * 4
        out = always((valve.open == 1) implies
                     eventually[0:wait](tonnes <= full))
    """
    log = "time,fill,valve.open\n0,11,1\n0.5,11,0\n1,11,0\n1.5,11,0\n2,11,0\n2.5,9,0\n3,9,0\n"
    (entry,) = check(run, log, text)["requirements"]
    assert (entry["name"], entry["verdict"], entry["robustness"]) == ("out", "violated", 0)
    assert entry["formula"] == 'always(("valve.open" == 1) implies eventually[0,2s](fill * 4 <= 40))'
    assert check_log("float x\neventually[0,1](x > 0)", {"x": [-1, 3, 9]})["line 2"].robustness == 3
    assert read("float a\nout = a until b until c since d") == [("out", "((a until b) until c) since d")]
    assert read("float a\nout = a -> b -> c xor d or e") == [("out", "((a implies b) implies c) xor (d or e)")]


def test_forms_of_a_file():
    assert read("# R1 heat\nalways(t < 9)\n\nalways(p < 2)\n") == [
        ("R1 heat", "always(t < 9)"),
        ("line 4", "always(p < 2)"),
    ]
    assert read("always[0,5]\n  (x > 0)\n  and eventually(y >\n 1)") == [
        ("formula", "always[0,5](x > 0) and eventually(y > 1)")
    ]
    assert read("gear = 2") == [("formula", "gear == 2")] and read("out = G[0,3] x") == [("formula", "always[0,3](x)")]
    assert read("top = 3\nlow = x < top\nR1 = G low\nR2 = F low") == [
        ("R1", "always(x < 3)"),
        ("R2", "eventually(x < 3)"),
    ]
    assert read('\ufeff"a: b": "x;#" > 1\r\nlet unused = y > 0\r\n') == [("a: b", '"x;#" > 1')]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: x > 0\n\nb: always(x >> 1)", "line 3, column 14"),
        ("a: x > 0\na: x > 1", 'line 2.*two requirements are called "a"'),
        ("let a = 1\nlet a = 2\nx > a", 'line 2.*"a" is defined twice'),
        ("let hot = x > 1\nr: hot + 1 > 0", "line 2.*found a formula"),
        ("let wait = 1s\nr: x > wait", "can only bound an interval"),
        ("# nothing\n", "no requirement"),
        ("r: req -> eventually[0,1s] ack", 'not clear when "req" applies'),
        ("let a0 = x\n" + "".join(f"let a{i + 1} = a{i} + a{i}\n" for i in range(40)), "more than 1,000,000 parts"),
        ("let a0 = x > 0\n" + "".join(f"let a{i + 1} = not a{i}\n" for i in range(200)), "nested more than 100"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_names_its_fault(text, message):
    with pytest.raises(RuleError, match=message):
        parse_requirements(text)
