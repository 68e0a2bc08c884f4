"""`raceproof explain`: what a verdict or a kind of fault means, with an example and its usual fix."""

import click

from raceproof.cli.output import emit, terminal_style
from raceproof.report.rules import RULE_TEXTS

_ROLES = {"+": "race-free", "-": "error"}


@click.command()
@click.argument("rule", required=False, metavar="[RULE]")
def explain(rule: str | None) -> int:
    """Explain a verdict or a kind of fault, with an example and its usual fix.

    With no RULE, list them all.
    """
    style = terminal_style()
    if rule is None:
        width = max(map(len, RULE_TEXTS))
        rows = (style.paragraph(name.ljust(width + 1), "title", text.short) for name, text in RULE_TEXTS.items())
        emit("".join(f"{line}\n" for lines in rows for line in lines))
        return 0
    name = rule.lower().replace("_", "-").replace("ized", "ised")
    if name not in RULE_TEXTS:
        raise click.UsageError(f"there is no rule {rule!r}; the rules are {', '.join(RULE_TEXTS)}")
    text = RULE_TEXTS[name]
    change = [style.paint(line, _ROLES[line[0]]) if line[0] in _ROLES else line for line in text.change.splitlines()]
    parts = [
        style.paragraph(f"{name}:", "title", text.short, 2),
        style.wrapped(text.full, 0),
        style.paragraph("Fix:", "title", text.advice, 0),
        [style.paint("Example, with its fix as a diff:", "title"), *(f"  {line}" for line in change)],
    ]
    emit("\n\n".join("\n".join(lines) for lines in parts) + "\n")
    return 0
