"""Results as an SVG: a bar for each median, and a line from the least run to the most."""

from collections.abc import Iterator, Mapping
from html import escape

from benchmarks.figures import FIGURES, Figure
from benchmarks.report import number
from benchmarks.results import Results
from benchmarks.stats import Summary
from benchmarks.systems import SYSTEMS

_WIDTH, _LEFT, _LONGEST, _ROW, _HEAD = 720, 190, 450, 22, 44
_COLOURS = {"allot": "#1f6feb", "tenants": "#1f6feb", "metered": "#1f6feb", "ordinary": "#9cc2fb"}


def _panel(figure: Figure, summaries: Mapping[str, Summary], top: int) -> Iterator[str]:
    scale = _LONGEST / max(summary.high for summary in summaries.values())
    yield (
        f'<text x="12" y="{top + 30}"><tspan font-weight="bold">{escape(figure.title)}</tspan>'
        f'<tspan dx="8" fill="#59636e">{figure.unit}, {figure.better} is better</tspan></text>'
    )
    for row, (system, (median, low, high, _)) in enumerate(summaries.items()):
        y = top + _HEAD + row * _ROW
        least, most = _LEFT + low * scale, _LEFT + high * scale
        title = escape(SYSTEMS[system].title)
        yield f'<text x="{_LEFT - 8}" y="{y + 12}" text-anchor="end">{title}</text>'
        yield (
            f'<rect x="{_LEFT}" y="{y}" width="{median * scale:.1f}" height="16" '
            f'fill="{_COLOURS.get(system, "#b8c0c8")}"/>'
        )
        yield f'<path d="M{least:.1f} {y + 8}H{most:.1f}" stroke="#1f2328"/>'
        yield f'<text x="{most + 6:.1f}" y="{y + 12}">{number(median)}</text>'


def svg(results: Results) -> str:
    parts: list[str] = []
    top = 0
    for name, figure in FIGURES.items():
        outcome = results.get(figure.measure)
        if figure.better and outcome and (summaries := outcome.summaries(name)):
            parts += _panel(figure, summaries, top)
            top += _HEAD + len(summaries) * _ROW
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{top + 36}" '
            f'viewBox="0 0 {_WIDTH} {top + 36}" font-family="sans-serif" font-size="13" '
            'fill="#1f2328" role="img">',
            "<title>celery-allot beside its peers</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *parts,
            f'<text x="12" y="{top + 22}" fill="#59636e">'
            "Bars are medians. Lines go from the least run to the most.</text>",
            "</svg>\n",
        ]
    )
