import tracemalloc

import pytest
from lxml import etree

from crawler.pipeline.errors import UsageError
from crawler.pipeline.plots import (
    ComparisonPoint,
    HeatMap,
    TopTermsPlot,
    TrendPlot,
    labels,
    render_comparison,
    validate_plot_path,
)

MARKUP = "<script>a()</script>&"
DIFFICULT_TERMS = [MARKUP, "W" * 5000, "東京大学" * 20, "Жизнь и судьба " * 9, "محرك البحث", "a\0b\n\ud800"]


def get_texts(svg):
    return etree.fromstring(svg).xpath("//*[local-name()='text']/text()")


def generate_rows(plot_class, terms):
    for index, term in enumerate(terms):
        if plot_class is TopTermsPlot:
            yield term, 10 ** (index % 10)
        elif plot_class is TrendPlot:
            yield from ((term, year, index + year % 7, 1000) for year in range(2000, 2004))
        else:
            yield from ((term, other, index, index, 5, 0.1, 0.2) for other in terms[:40])


def render_plot(plot_class, rows):
    plot = plot_class()
    plot.add_rows(rows)
    return plot.render()


@pytest.mark.parametrize("plot_class", [TopTermsPlot, TrendPlot, HeatMap])
class TestEveryPlot:
    def test_terms_stay_text_and_nothing_is_loaded(self, plot_class):
        svg = render_plot(plot_class, generate_rows(plot_class, DIFFICULT_TERMS))
        elements = list(etree.fromstring(svg).iter())
        assert MARKUP in get_texts(svg) and "a\\x00b\\n\\ud800" in get_texts(svg)
        tags = {etree.QName(element).localname for element in elements}
        assert tags <= {"svg", "style", "g", "rect", "path", "circle", "text", "title"}
        assert not [name for element in elements for name in element.attrib if "href" in name]

    def test_no_rows(self, plot_class):
        assert "There are no counts to plot." in get_texts(plot_class().render())

    def test_result_is_independent_of_batch_boundaries(self, plot_class):
        rows = list(generate_rows(plot_class, [f"t{index}" for index in range(320)]))
        plot = plot_class()
        for start in range(0, len(rows), 7):
            plot.add_rows(rows[start : start + 7])
        assert plot.render() == render_plot(plot_class, rows)

    def test_memory_is_bounded(self, plot_class):
        plot = plot_class()
        tracemalloc.start()
        for batch in range(500):
            plot.add_rows(generate_rows(plot_class, [f"{batch} {index:0300}" for index in range(10)]))
        allocated_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert allocated_bytes < 1_000_000

    @pytest.mark.external
    @pytest.mark.parametrize("term_count", [3, 300])
    async def test_labels_are_inside_the_figure_and_do_not_overlap(
        self, plot_class, term_count, tab, tmp_path
    ):
        terms = [*DIFFICULT_TERMS, *(f"{index} {DIFFICULT_TERMS[index % 5]}" for index in range(300))]
        svg = render_plot(plot_class, generate_rows(plot_class, terms[:term_count]))
        (path := tmp_path / "plot.svg").write_text(svg, encoding="utf-8")
        await tab.load_url(path.as_uri())
        assert await tab.evaluate_script(f"({FIND_LAYOUT_FAULTS})()") == []


FIND_LAYOUT_FAULTS = """() => {
    const frame = document.querySelector('svg').getBoundingClientRect();
    const boxes = [...document.querySelectorAll('text')].filter(text => text.textContent).map(text => (
        {text: text.textContent, box: text.getBoundingClientRect(), isRotated: text.getCTM().b != 0}));
    const isOutside = ({box}) =>
        box.left < frame.left || box.right > frame.right || box.top < frame.top || box.bottom > frame.bottom;
    // Firefox pads a text's box, so centers are compared. A capital is 9 pixels high.
    const getCenter = ({box}) => (box.top + box.bottom) / 2;
    const overlaps = (a, b) => a != b && !a.isRotated && !b.isRotated && a.box.left < b.box.right
        && b.box.left < a.box.right && Math.abs(getCenter(a) - getCenter(b)) < 10;
    return boxes.filter(a => isOutside(a) || boxes.some(b => overlaps(a, b))).map(a => a.text);
}"""


def test_top_terms_are_the_largest_and_repeats_count_once():
    rows = [*((f"t{index}", index * 1000) for index in range(100)), ("t99", 99000), ("failed", None)]
    texts = get_texts(render_plot(TopTermsPlot, rows))
    assert [text for text in texts if text.startswith("t")] == [f"t{index}" for index in range(70, 100)]
    assert "99,000" in texts and "The 30 terms with the most hits." in texts


def test_top_terms_with_only_zeros():
    assert get_texts(render_plot(TopTermsPlot, [("a", 0)]))[-2:] == ["a", "0"]


@pytest.mark.parametrize(("total", "top_label"), [(200, "30%"), (None, "60")])
def test_trend_shows_shares_if_there_are_totals(total, top_label):
    assert top_label in get_texts(render_plot(TrendPlot, [("a", 2000, 0, total), ("a", 2001, 60, total)]))


def test_a_failed_year_is_a_gap_and_not_a_zero():
    rows = [("a", year, None if year == 2002 else 5, None) for year in range(2000, 2005)]
    root = etree.fromstring(render_plot(TrendPlot, rows))
    assert len(root.xpath("//*[contains(@class, 'series')]/*[local-name()='path']")) == 2
    assert len(set(root.xpath("//@cy"))) == 1


def test_trend_of_one_year():
    assert "2020" in get_texts(render_plot(TrendPlot, [("a", 2020, 0, 0)]))


def test_heat_map_keeps_the_terms_with_the_most_hits_on_both_axes():
    rows = [(f"t{i}", f"o{j}", 1, i, j, 0.1, None) for i in range(40) for j in range(40)]
    texts = get_texts(render_plot(HeatMap, rows))
    expected = {f"{axis}{index}" for axis in "to" for index in range(10, 40)}
    assert {text for text in texts if text[0] in "to"} == expected and "Jaccard" in texts[1]


def test_heat_map_cells_are_in_their_row_and_column():
    counts = {("a", "x"): 1234, ("a", "y"): None, ("b", "x"): 0, ("b", "y"): 7}
    root = etree.fromstring(
        render_plot(HeatMap, [(*pair, count, 9, 9, 0.1, 0.1) for pair, count in counts.items()])
    )
    cells = sorted(
        root.xpath("//*[@class='value']"), key=lambda cell: (float(cell.get("y")), float(cell.get("x")))
    )
    assert [cell.text for cell in cells] == ["1.23k", "?", "0", "7"]


def test_comparison_plots_zeros_on_logarithmic_axes():
    points = [ComparisonPoint("lost", 900, 0, 1200), ComparisonPoint("found", 0, 1, 1)]
    svg = render_comparison(points)
    assert {"lost (1,200)", "found (1)", "0", "1", "1k"} <= set(get_texts(svg))
    assert len(etree.fromstring(svg).xpath("//@cx")) == 2


@pytest.mark.parametrize(("count", "expected"), [(0, "0"), (999, "999"), (999_999, "1M"), (1250, "1.25k")])
def test_format_count(count, expected):
    assert labels.format_count(count) == expected


def test_long_labels_keep_their_distinct_ends():
    assert labels.format_label("receptor " * 90 + "10B", 150).endswith("10B")


def test_plot_path_must_end_in_svg():
    validate_plot_path("a.SVG")
    with pytest.raises(UsageError, match=r"must end in \.svg, got a\.png"):
        validate_plot_path("a.png")
