"""The pages in headless Chromium. One harness page frames them all, uses them, and prints what it saw."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from logicnet.report import write_report

FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
FLAGS += " disable-sync allow-file-access-from-files dump-dom"
HARNESS = """
const seen = {}, all = (page, query) => [...page.querySelectorAll(query)];
const shown = (page) => all(page, "#ledger tbody tr").filter((row) => row.offsetHeight).map((row) => +row.id.slice(5));
for (const frame of all(document, "iframe")) {
  const page = frame.contentDocument;
  seen[frame.id] = {
    title: page.title,
    text: page.querySelector("main").textContent,
    first: page.querySelector(".verdict").innerText,
    scripts: page.scripts.length,
    images: [...page.images].map((image) => image.naturalWidth),
    handlers: all(page, "*").flatMap((node) => node.getAttributeNames()).filter((name) => name.startsWith("on")),
    links: all(page, "[href], [src]").map((node) => node.getAttribute("href") ?? node.getAttribute("src").slice(0, 5)),
    ids: all(page, "[id]").map((node) => node.id),
    curves: all(page, "polyline").map((line) => line.getBBox().width),
    overflow: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    controls: !!page.getElementById("controls")?.offsetHeight,
    rows: shown(page),
  };
}
const page = document.getElementById("topics").contentDocument, used = (seen.used = {});
function enter(id, value) {
  page.getElementById(id).value = value;
  page.getElementById(id).dispatchEvent(new Event("input", { bubbles: true }));
  return shown(page);
}
used.search = enter("search", "T499");
used.nothing = enter("search", "<img");
enter("search", "");
used.filter = enter("filter", "contradicted");
enter("filter", "");
const sort = (column) => (all(page, "#ledger th button")[column].click(), shown(page));
used.sorted = [sort(0), sort(0), sort(3)];
sort(0);
page.querySelector(".verdict a").click();
used.followed = shown(page);
while (!page.getElementById("more").hidden) page.getElementById("more").click();
used.more = shown(page);
document.body.innerHTML = "<pre></pre>";
document.querySelector("pre").textContent = JSON.stringify(seen);
"""


@pytest.fixture(scope="module")
def seen(animals, topics, signals, nodes, questions, tmp_path_factory):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    folder = tmp_path_factory.mktemp("browser")
    write_report(animals / "model", folder / "cells.html", animals / "valid.csv", row=1)
    kinds = {"animals": animals, "topics": topics, "signals": signals, "nodes": nodes, "questions": questions}
    pages = {name: f'src="{(home / "model/report.html").as_uri()}"' for name, home in kinds.items()}
    pages |= {"cells": 'src="cells.html"', "scriptless": pages["topics"] + ' sandbox="allow-same-origin"'}
    frames = [f'<iframe id="{name}" {source} width="420" height="800"></iframe>' for name, source in pages.items()]
    (folder / "harness.html").write_text(f"<body>{''.join(frames)}<script>onload = () => {{{HARNESS}}}</script>")
    flags = [*FLAGS.split(), f"user-data-dir={folder / 'profile'}"]
    flags += ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *(f"--{flag}" for flag in flags), (folder / "harness.html").as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, check=True)
    found = re.search(r"<body><pre>(.*)</pre>", done.stdout, re.DOTALL)
    assert found, done.stderr
    return json.loads(html.unescape(found[1]))


@pytest.mark.parametrize("name", ["animals", "cells", "signals", "nodes", "questions"])
def test_names_and_cells_stay_text(seen, hostile, name):
    page, (script, formula, image) = seen[name], hostile
    assert script in page["text"] and formula in page["text"]
    assert image in page["text"] or name in ("signals", "nodes")
    assert (page["title"], page["scripts"], page["handlers"]) == ("model · logicnet report", 1, [])
    assert len(page["images"]) == (name == "signals")
    assert (f"secret {script}" in page["text"]) == (name == "cells")


@pytest.mark.parametrize("name", ["animals", "cells", "scriptless", "signals", "nodes", "questions"])
def test_a_page_is_whole_draws_its_pictures_and_fits_a_phone(seen, name):
    page = seen[name]
    assert all(link.startswith("data:") or link[1:] in page["ids"] for link in page["links"])
    assert min(page["images"] + page["curves"]) > 100 and not page["overflow"]


@pytest.mark.parametrize("name", ["animals", "topics"])
def test_the_wrong_rule_leads_the_page(seen, name):
    assert "The data contradicts 1 rule" in seen[name]["first"] and "planted" in seen[name]["first"]


def test_500_rules_are_paged_found_and_sorted(seen, topics):
    used = seen["used"]
    assert seen["topics"]["controls"] and len(seen["topics"]["rows"]) == 25 and seen["topics"]["rows"][0] == 500
    assert (used["search"], used["nothing"], used["filter"]) == ([499], [], [500])
    assert used["sorted"][:2] == [list(range(1, 26)), list(range(500, 475, -1))]
    fired = [rule["data"]["fired"] for rule in write_report(topics / "model", None)["rules"]]
    assert [fired[number - 1] for number in used["sorted"][2]] == sorted(fired, reverse=True)[:25]
    assert used["followed"] == [500, *range(1, 26)] and used["more"] == list(range(1, 501))


def test_without_script_every_rule_shows(seen):
    assert len(seen["scriptless"]["rows"]) == 500 and not seen["scriptless"]["controls"]
