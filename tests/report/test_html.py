import html
import json
import os
import re
import shutil
import subprocess

import pytest

from made_reports import SOURCE, kernel, report, tile_race
from raceproof.report import render
from raceproof.results import FileError, Picture, Touch

MARKUP = '"><img src=x onerror=document.title=1></script><script>document.title=2</script>'
# Acts as a reader would, and leaves what it saw in the page.
PROBE = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const shown = () => all(".kernel").filter((k) => k.checkVisibility()).map((k) => k.dataset.verdict);
const search = document.getElementById("search");
const type = (text) => {
  search.value = text;
  search.dispatchEvent(new Event("input", {bubbles: true}));
  return shown();
};
const seen = {all: shown(), searched: type("FINE"), none: type("zzz")};
seen.hint = all("#nothing")[0].checkVisibility();
type("");
document.querySelector("input[value=race]").click();
seen.unticked = shown();
document.querySelector("input[value=race]").click();
seen.marks = [...document.querySelectorAll("mark")].map((mark) => mark.textContent).join("");
seen.conflicts = [...document.querySelectorAll("rect.conflict")].map((box) => box.getBoundingClientRect().width > 0);
seen.cells = document.querySelectorAll("g.cell").length;
seen.names = [...document.querySelectorAll(".name")].map((name) => name.textContent);
seen.foreign = document.querySelectorAll("img, [src], [href]").length;
seen.title = document.title;
document.body.textContent = "SEEN" + JSON.stringify(seen) + "END";
</script>"""


def page():
    source = SOURCE.replace("sum = 0;", f"sum = 0; // {MARKUP}")
    writes = [Touch((0, 0, 0), (thread, 0, 0), 4 * thread, 4, "write", 5) for thread in range(4)]
    reads = [Touch((0, 0, 0), (0, 0, 0), 4 * k, 4, "read", 7) for k in range(4)]
    picture = Picture((*writes, *reads), (writes[1], reads[1]), 4)
    return render(
        report(
            kernel("race-free", name="fine"),
            kernel("race", [tile_race(source, picture=picture, element=MARKUP, array=MARKUP)], name=MARKUP),
            kernel("unknown", name="odd", file=MARKUP, reason=MARKUP, notes=(MARKUP,)),
            source=source,
            errors=(FileError(MARKUP, MARKUP),),
        ),
        "html",
    )


def test_users_text_is_escaped():
    assert "<img" not in page()
    assert page().count("<script>") == 1


def test_a_race_with_no_run_still_has_a_picture():
    assert render(report(kernel(findings=[tile_race()])), "html").count('<rect class="conflict"') == 2


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_works_in_a_browser(tmp_path):
    (tmp_path / "report.html").write_text(page().replace("</body>", PROBE + "</body>"))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    command = ["chromium", *flags, "--dump-dom", (tmp_path / "report.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert json.loads(html.unescape(re.search("SEEN(.*)END", dom)[1])) == {
        "all": ["race", "unknown", "race-free"],
        "searched": ["race-free"],
        "none": [],
        "hint": True,
        "unticked": ["unknown", "race-free"],
        "marks": "tile[threadIdx.x]tile[k]",
        "conflicts": [True, True],
        "cells": 7,
        "names": [MARKUP, "odd", "fine"],
        "foreign": 0,
        "title": "raceproof: 3 kernels: 1 race, 1 unknown, 1 race-free; 1 error",
    }
