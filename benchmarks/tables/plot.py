"""How many files are settled within a given time, as a small SVG."""

from math import ceil, floor, log10
from pathlib import Path

_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 580, 16, 256
_COUNT_STEP = 50


def write_plot(path: Path, seconds: list[float], compiling: float | None) -> None:
    if not seconds:
        return
    marked = [*seconds, compiling or seconds[0]]
    lowest, highest = floor(log10(min(marked))), floor(log10(max(marked))) + 1
    most = ceil(len(seconds) / _COUNT_STEP) * _COUNT_STEP

    def x(count: int) -> int:
        return round(_LEFT + (_RIGHT - _LEFT) * count / most)

    def y(time: float) -> int:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (log10(time) - lowest) / (highest - lowest))

    def label(left: float, top: float, text: object, anchor: str = "middle") -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}">{text}</text>'

    parts = ['<rect width="600" height="300" fill="white"/>']
    for time in (10.0**power for power in range(lowest, highest + 1)):
        parts += [f'<path d="M{_LEFT} {y(time)}H{_RIGHT}" stroke="#ddd"/>', label(50, y(time) + 4, f"{time:g}", "end")]
    parts += [label(x(count), _BOTTOM + 16, count) for count in range(0, most + 1, _COUNT_STEP)]
    if compiling:
        parts.append(f'<path d="M{_LEFT} {y(compiling)}H{_RIGHT}" stroke="#b50" stroke-dasharray="5 4"/>')
        parts.append(label(_LEFT + 6, y(compiling) - 6, "nvcc -ptx on a small kernel", "start"))
    points = " ".join(f"{x(count)},{y(time)}" for count, time in enumerate(sorted(seconds), 1))
    parts += [
        f'<polyline points="{points}" fill="none" stroke="#06a" stroke-width="2"/>',
        label((_LEFT + _RIGHT) / 2, 292, "files settled"),
        f'<g transform="rotate(-90)">{label(-(_TOP + _BOTTOM) / 2, 16, "CPU seconds for one file")}</g>',
    ]
    opening = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="600" height="300" font-family="sans-serif" font-size="12">'
    )
    path.write_text("\n".join([opening, *parts, "</svg>\n"]))
