"""Reads the values of options. Each function raises ValueError with what is expected."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from raceproof.ir.launch import Triple, as_word
from raceproof.pipeline import Shard
from raceproof.report.issues import RULES, Rule

MAX_SECONDS = 1e6


class Parsed(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, metavar: str, parse: Callable[[str], Any]) -> None:
        self.name = metavar
        self._parse = parse

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as problem:
            self.fail(f"{value!r}: {problem}", param, ctx)


def sizes(text: str) -> Triple:
    parts = text.split(",")
    if len(parts) > 3 or not all(re.fullmatch(r"\s*-?[0-9]{1,30}\s*", part) for part in parts):
        raise ValueError("expected one to three integers, such as 256 or 16,16")
    x, y, z = [*map(int, parts), 1, 1][:3]
    return x, y, z


def argument(text: str) -> tuple[str, int | float | Path | str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not name or not value:
        raise ValueError("expected NAME=VALUE, such as n=1024 or input=data.npy")
    if (word := as_word(value)) is not None:
        return name, word
    if value.endswith(".npy"):
        if not Path(value).is_file():
            raise ValueError(f"there is no file {value}")
        return name, Path(value)
    if value in ("true", "false", "nullptr", "NULL"):
        return name, int(value == "true")
    if match := re.fullmatch(r"([-+]?(?:0[xX][0-9a-fA-F]+|0[bB][01]+|0|[1-9][0-9]*))[uUlL]{0,3}", value):
        return name, int(match[1], 0)
    if re.fullmatch(r"[-+]?0[0-9]+", value):
        raise ValueError("a leading zero could mean octal; leave it out")
    try:
        return name, float(re.sub(r"(?<=[0-9.])[fF]$", "", value))
    except ValueError:
        raise ValueError("the value must be a number, true, false, or a .npy file") from None


def positive(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number <= MAX_SECONDS:
        raise ValueError(f"expected a number above 0, up to {MAX_SECONDS:.0f}")
    return number


def architecture(text: str) -> str:
    if not re.fullmatch(r"sm_[0-9]{2,3}[af]?", text):
        raise ValueError("expected an architecture such as sm_80")
    return text


def shard(text: str) -> Shard:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError("expected I/N with I from 1 to N, such as 2/4")
    return Shard(int(match[1]), int(match[2]))


def verdicts(text: str) -> tuple[Rule, ...]:
    names = {name.strip() for name in text.split(",")}
    if names != {"none"} and not names <= set(RULES):
        raise ValueError(f"expected none, or some of {','.join(RULES)}")
    return tuple(rule for rule in RULES if rule in names)
