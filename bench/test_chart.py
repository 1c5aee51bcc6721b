from xml.etree import ElementTree

import pytest

from bench import chart
from bench.chart import Headline

PAGE = """
| Work | Neso | Peer | Ratio | Target |
|---|---|---|---|---|
| serving | 20/s | 10/s, this | 2.0x (1.9 to 2.1) | 1.5x |
| | | 5/s, that | 4.0x (3.5 to 4.4) | |
| starting | 1 s | 8 s | 8x sooner (7 to 9) | 3x |
| waking | 3 s | 1 s | 3.0x as long (2.8 to 3.1) | 3x |
"""


def test_the_chart_shows_the_present_figures():
    drawn = chart.draw(chart.SOURCE.read_text(), chart.HEADLINES)
    assert chart.CHART.read_text() == drawn, "docs/speed.svg is stale; run: make chart"


def test_bars_are_in_proportion_longest_first():
    headlines = [Headline("A & B", "", "serving", "that"), Headline("C", "", "starting")]
    svg = ElementTree.fromstring(chart.draw(PAGE, headlines))
    first, second = (float(bar.get("width")) for bar in svg.findall("*[@class='bar']"))
    assert first == 2 * second
    words = " ".join("".join(svg.itertext()).split())
    assert "C 8x (7 to 9) A & B 4.0x (3.5 to 4.4)" in words


@pytest.mark.parametrize("row", ["absent", "serving", "waking"])
def test_a_missing_ambiguous_or_inverse_ratio_is_refused(row):
    with pytest.raises(LookupError, match=row):
        chart.find_ratio(PAGE, Headline("", "", row))
