"""The GitHub Action's own script, and the commit hook's command."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from command import ROOT, raceproof
from projects import write

RACY = "__global__ void mark(int *last) { *last = threadIdx.x; }\n"


def run_action(folder, **inputs):
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    step = action["runs"]["steps"][-1]
    assert "${{" not in step["run"]  # an input that is pasted into a script could run as a command
    given = {name: each["default"] for name, each in action["inputs"].items()} | inputs
    environment = {name: given[re.search(r"inputs\.(\w+)", value)[1]] for name, value in step["env"].items()}
    temporary = folder / ".runner"
    if not temporary.exists():
        temporary.mkdir()
        (temporary / "raceproof").symlink_to(Path(sys.executable).parents[1])
    environment = os.environ | environment | {"RUNNER_TEMP": str(temporary)}
    return subprocess.run(["bash", "-c", step["run"]], cwd=folder, env=environment, capture_output=True, text=True)


def test_the_action_annotates_and_takes_its_inputs_as_text(tmp_path):
    write(tmp_path, {"my kernels/mark.cu": RACY})
    done = run_action(tmp_path, paths="'my kernels'", args="--engine static -D 'X=$(touch ran)'")
    assert (done.returncode, done.stdout.split(",")[0]) == (1, "::error file=my kernels/mark.cu")
    assert not (tmp_path / "ran").exists()
    done = run_action(tmp_path, args="--engine static --fail-on none", sarif="out.sarif")
    assert (done.returncode, '"ruleId": "race"' in (tmp_path / "out.sarif").read_text()) == (0, True)


def test_the_hook_covers_python_and_agrees_with_a_check_of_the_project(tmp_path):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    files = {
        "raceproof.toml": 'exclude = ["vendor"]\nengine = "static"',
        "vendor/theirs.cu": RACY,
        "generate.py": f"CODE = {RACY!r}",
        "old.py": "print 'not even Python 3'",
        "plain.h": "int f(void);",
        "model.py": f"import cupy\nmark = cupy.RawKernel({RACY!r}, 'mark')",
    }
    write(tmp_path, files)
    changed = [name for name in files if re.search(hook["files"], name)]
    assert changed == list(files)[1:]
    command = shlex.split(hook["entry"])[1:]
    assert raceproof(*command, *changed[:-1], cwd=tmp_path).code == 0
    assert raceproof(*command, *changed, cwd=tmp_path) == raceproof("check", ".", cwd=tmp_path)
