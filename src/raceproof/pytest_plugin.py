"""`pytest --raceproof-triton` checks each Triton launch that the tests make, with no GPU.

pytest loads this wherever raceproof is installed, so it imports nothing more until the option is given.
"""

from collections.abc import Generator
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("raceproof")
    group.addoption(
        "--raceproof-triton",
        action="store_true",
        help="capture the tests' Triton launches in place of running them, and check those for races and memory faults",
    )
    group.addoption(
        "--raceproof-interpret",
        action="store_true",
        help="as --raceproof-triton, and also run each launch in Triton's interpreter, for tests that compare results",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("raceproof_triton") or config.getoption("raceproof_interpret"):
        config.pluginmanager.register(_LaunchChecks(config.getoption("raceproof_interpret")))


class _LaunchChecks:
    """A test fails if one of its launches would fail `raceproof check`."""

    def __init__(self, interprets: bool) -> None:
        self._interprets = interprets

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, Any]:
        from raceproof.capture import capture_triton
        from raceproof.report import exit_codes, render

        with capture_triton(self._interprets) as captured:
            try:
                outcome, failure = (yield), None
            except Exception as problem:  # a race may be why the test failed, so it is still looked for
                outcome, failure = None, problem
        if captured and exit_codes.exit_code(report := captured.check()):
            raise pytest.fail.Exception(f"raceproof:\n\n{render(report)}", pytrace=False) from failure
        if failure:
            raise failure
        return outcome
