"""Draws the README's chart from the tables in docs/performance.md, so that figures stand once."""

import re
from dataclasses import dataclass
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
SOURCE, CHART = DOCS / "performance.md", DOCS / "speed.svg"


@dataclass(frozen=True)
class Headline:
    work: str
    measure: str
    row: str  # how the first cell of its row begins
    peer: str = ""  # more of that row's text, where several begin alike


HEADLINES = [
    Headline("Starting a 1.7 GB model", "first answer, against a plain load", "huge, start"),
    Headline("A tiny model over HTTP", "throughput, against FastAPI", "tiny, JSON, 64", "FastAPI"),
    Headline("Waking a 1B LLM, 8 tokens in", "first token, against Ollama", "1B, a prompt of 8"),
    Headline("An unbatched model, tuned", "throughput, against untuned", "Unbatched", "untuned"),
    Headline("A trivial Python model", "throughput, against Triton", "A trivial model, JSON"),
    Headline("A trivial C++ backend", "throughput, against Triton", "The [identity"),
    Headline("Length buckets, 4 to 24 tokens", "throughput, against none", "The same with 4 to"),
    Headline("A 34 MB model over gRPC", "throughput, against bare ONNX Runtime", "mid, gRPC"),
]

TITLE = "Times as fast as the peer, with 95% intervals"
WIDTH, MARGIN, TOP, ROW_HEIGHT = 800, 20, 56, 42
BAR_LEFT, LONGEST_BAR, BAR_HEIGHT = 300, 360, 20
# It has its own background, as a page's theme need not be the one that the browser reports.
STYLE = """
text { font: 14px system-ui, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.strong { font-weight: 600 }
.note { font-size: 12px; fill: #59636e }
.page { fill: #fff; stroke: #d1d9e0 }
.bar { fill: #54aeff }
.par { stroke: #1f2328; stroke-dasharray: 3 3 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc }
  .note { fill: #9198a1 }
  .page { fill: #0d1117; stroke: #3d444d }
  .bar { fill: #1f6feb }
  .par { stroke: #f0f6fc }
}
"""

# Not "as long", where less is better.
_RATIO = re.compile(r"\| ([\d.]+)x(?: sooner| as fast)? (\([\d.]+ to [\d.]+\))")


def find_ratio(page: str, headline: Headline) -> tuple[str, str]:
    """Returns a row's ratio and interval as written. An empty first cell repeats the one above."""
    found, work = [], ""
    for line in page.splitlines():
        if line.startswith("|"):
            work = line.split("|")[1].strip() or work
            if work.startswith(headline.row) and headline.peer in line:
                found += _RATIO.findall(line)
    if len(found) != 1:
        raise LookupError(
            f"{SOURCE.name} has {len(found)} ratios like `2.0x (1.9 to 2.1)` in rows that begin "
            f"{headline.row!r}, and the chart needs one; change HEADLINES in bench/chart.py"
        )
    ratio, interval = found[0]
    return ratio, interval


def draw(page: str, headlines: list[Headline]) -> str:
    bars = [(headline, *find_ratio(page, headline)) for headline in headlines]
    bars.sort(key=lambda bar: -float(bar[1]))
    unit = LONGEST_BAR / float(bars[0][1])
    bottom = TOP + ROW_HEIGHT * len(bars)
    height, par = bottom + 28, f"{BAR_LEFT + unit:.1f}"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" role="img">',
        f"<!-- `make chart` draws this from {SOURCE.name}. -->",
        f"<title>{TITLE}</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="page" x=".5" y=".5" width="{WIDTH - 1}" height="{height - 1}" rx="6"/>',
        f'<text class="strong" x="{MARGIN}" y="32">{TITLE}</text>',
    ]
    for i, (headline, ratio, interval) in enumerate(bars):
        y, length = TOP + ROW_HEIGHT * i, float(ratio) * unit
        lines += [
            f'<text x="{MARGIN}" y="{y + 12}">{escape(headline.work)}</text>',
            f'<text class="note" x="{MARGIN}" y="{y + 28}">{escape(headline.measure)}</text>',
            f'<rect class="bar" x="{BAR_LEFT}" y="{y + 5}" width="{length:.1f}" '
            f'height="{BAR_HEIGHT}"/>',
            f'<text x="{BAR_LEFT + max(length, unit) + 8:.1f}" y="{y + 20}">'
            f'<tspan class="strong">{ratio}x</tspan> <tspan class="note">{interval}</tspan></text>',
        ]
    lines += [
        f'<path class="par" d="M{par} {TOP - 4}V{bottom - 4}"/>',
        f'<text class="note" x="{par}" y="{bottom + 12}" text-anchor="middle">the peer, 1x</text>',
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    CHART.write_text(draw(SOURCE.read_text(), HEADLINES))
