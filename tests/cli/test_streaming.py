"""Findings are printed while a long check goes on, and only once."""

from dataclasses import replace

import pytest

from made_reports import FILE, SOURCE, kernel, out_race, tile_race
from raceproof.cli import streaming
from raceproof.cli.reporting import Reporting
from raceproof.core.source import Location
from raceproof.pipeline import ExecutionOptions

RACY = kernel(findings=[tile_race()])


@pytest.fixture
def printed(tmp_path, monkeypatch, capfd):
    def run(*results, patience=0.0, source=SOURCE, **options):
        (tmp_path / FILE).write_text(source)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setitem(streaming.PATIENCE_SECONDS, False, patience)
        execution = streaming.EarlyFindings(Reporting(**options), ExecutionOptions()).execution()
        for result in results if execution.on_result else ():
            execution.on_result(result)
            execution.on_progress(0.5, 1)
        return capfd.readouterr().out

    return run


def test_a_confirmed_finding_is_printed_once_as_it_comes(printed):
    text = printed(RACY, replace(RACY, name="sweep<2>"), kernel(findings=[out_race()], name="other"))
    assert [line for line in text.splitlines() if ": race (" in line] == [
        "sweep.cu:1: sweep: race (1 finding)",
        "sweep.cu:1: other: race (1 finding)",
    ]


def test_nothing_is_printed_early_that_the_report_might_not_hold(printed):
    assert printed(RACY, patience=60.0) == ""
    assert printed(RACY, format_name="json") == printed(RACY, quiet=True) == printed(RACY, fail_on=()) == ""
    assert printed(RACY, source=SOURCE.replace("tile[k];", "tile[k]; // raceproof-ignore: meant")) == ""
    assert printed(kernel("conditional", [tile_race()], conditions=("n < 2",))) == ""
    assert printed(replace(RACY, location=Location("unlaunched.cuh", 1))) == ""
