"""The manual's examples are run, and its references are complete."""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
import yaml

from command import EXAMPLES, ROOT
from raceproof.api import Options
from raceproof.cli.group import raceproof as group


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)


def test_the_guide_does_what_it_says(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    steps = [step.partition("\n") for step in re.split(r"^\$ ", "".join(blocks("guide.md", "console")), flags=re.M)[1:]]
    assert len(steps) > 10
    code = 0
    for command, _, expected in steps:
        script = f"exec 2>&1; (exit {code}); {command}"
        done = subprocess.run(["sh", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
        # A line of dots stands for any number of lines, none included.
        pattern = re.sub(r"^\.\.\.\n", "...", expected, flags=re.MULTILINE)
        assert doctest.OutputChecker().check_output(pattern, done.stdout, doctest.ELLIPSIS), f"{command}\n{done.stdout}"
        code = done.returncode


def test_the_python_page_does_what_it_says(monkeypatch):
    monkeypatch.chdir(ROOT)
    failed, tried = doctest.testfile(str(ROOT / "docs" / "python.md"), module_relative=False)
    assert (failed, tried > 5) == (0, True)
    names = {}
    exec(blocks("python.md", "python")[0], names)
    names["test_scatter_is_race_free"]()
    names["test_scale_stays_in_bounds"]()


def test_every_option_is_in_the_manual():
    context = click.Context(group)
    for name in ("check", "protocol", "classify", "run", "amplify", "replay"):
        for option in group.get_command(context, name).params:
            for spelling in option.opts + option.secondary_opts if isinstance(option, click.Option) else ():
                assert f"`{spelling}" in page("command-line.md")
    assert all(f"`{name}`" in page("python.md") for name in Options.__annotations__)


def ci_commands():
    workflow, hook_settings = map(yaml.safe_load, blocks("guide.md", "yaml"))
    inputs = workflow["jobs"]["check"]["steps"][-1]["with"]
    assert inputs.keys() <= yaml.safe_load((ROOT / "action.yml").read_text())["inputs"].keys()
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    hooked = [*shlex.split(hook["entry"]), *hook_settings["repos"][0]["hooks"][0]["args"], "a.cu"]
    return [["raceproof", "check", ".", *shlex.split(inputs["args"])], hooked]


@pytest.mark.parametrize("command", ci_commands(), ids=" ".join)
def test_the_commands_for_ci_are_understood(command):
    check = group.get_command(click.Context(group), command[1])
    assert check.make_context("check", command[2:]).params["paths"]
