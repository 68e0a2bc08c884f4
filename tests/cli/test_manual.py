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
from raceproof.api import Options, check
from raceproof.cli.group import raceproof as group


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.MULTILINE | re.DOTALL)


PAGES = [ROOT / "README.md", *ROOT.glob("C*.md"), *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("path", [each for each in PAGES if "```console" in each.read_text()], ids=lambda p: p.name)
def test_the_commands_on_a_page_do_what_it_says(path, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    for name, text in re.findall(r"Save this as\s`([\w.]+)`[^`]*```\w+\n(.*?)^```", path.read_text(), re.M | re.S):
        (tmp_path / name).write_text(text)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    steps = [step.partition("\n") for step in re.split(r"^\$ ", "".join(blocks(path, "console")), flags=re.M)[1:]]
    assert steps
    code = 0
    for command, _, expected in steps:
        script = f"exec 2>&1; (exit {code}); {command}"
        done = subprocess.run(["sh", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
        # A line of dots stands for any number of lines, none included.
        pattern = re.sub(r"^\.\.\.\n", "...", expected, flags=re.MULTILINE)
        assert doctest.OutputChecker().check_output(pattern, done.stdout, doctest.ELLIPSIS), f"{command}\n{done.stdout}"
        code = done.returncode


def test_the_comment_on_the_settings_page_gives_its_launches(tmp_path):
    body = "{ image[threadIdx.y * pitch + threadIdx.x] = radius; }"
    (tmp_path / "k.cu").write_text(blocks("settings.md", "cuda")[0].replace("{ ... }", body))
    kernels = check(tmp_path / "k.cu", engine="static", checks="races", grid=1).kernels
    assert [(each.name, "pitch >= width" in each.assumptions) for each in kernels] == [("blur<float>", True)] * 2


def test_every_link_leads_to_a_page_and_a_heading():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = []
    for path in PAGES:
        for name, anchor in re.findall(r"\]\((?!http|\.\.\.)([\w./-]*)(?:#([\w-]+))?\)", path.read_text()):
            target = path.parent / name if name else path
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{path.name}: {name}#{anchor}")
    assert broken == []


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
    workflow, hook_settings = map(yaml.safe_load, blocks("ci.md", "yaml"))
    inputs = workflow["jobs"]["check"]["steps"][-1]["with"]
    assert inputs.keys() <= yaml.safe_load((ROOT / "action.yml").read_text())["inputs"].keys()
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    hooked = [*shlex.split(hook["entry"]), *hook_settings["repos"][0]["hooks"][0]["args"], "a.cu"]
    return [["raceproof", "check", ".", *shlex.split(inputs["args"])], hooked]


@pytest.mark.parametrize("command", ci_commands(), ids=" ".join)
def test_the_commands_for_ci_are_understood(command):
    assert group.get_command(click.Context(group), command[1]).make_context("check", command[2:]).params["paths"]
