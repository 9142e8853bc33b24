"""An SVG document with a heading, legends and any number of pygal charts.

All text is set through the element tree, so it cannot become markup.
"""

from collections.abc import Iterable
from typing import Any

import pygal
from lxml import etree

from crawler.pipeline.errors import UsageError
from crawler.pipeline.plots.labels import FONT_SIZE, estimate_width

MARGIN = 20
HEADING_HEIGHT = 68
LEGEND_ROW_HEIGHT = 22
BLUE, ORANGE, GRAY = "#0072b2", "#d55e00", "#9aa3b0"
_NAMESPACE = "http://www.w3.org/2000/svg"
_STYLE_RULES = {
    "text": f"font: {FONT_SIZE}px Arial, Helvetica, 'Liberation Sans', sans-serif; fill: #171b24;"
    " stroke: none; dominant-baseline: central; white-space: pre",
    ".heading": "font-size: 17px; font-weight: bold",
    ".caption, .axis text": "fill: #4b5363",
    ".centered, .axis.x text": "text-anchor: middle",
    ".axis.y text": "text-anchor: end",
    ".axis path": "stroke: #e2e5eb",
    ".background, .axis > path, .horizontal .axis.y path, .no-grid .axis path": "display: none",
    ".series path": "fill: none; stroke-width: 2; stroke-linejoin: round",
    ".dot, .rect": "stroke: none",
    ".bar-values .value": "text-anchor: start; transform: translateX(5px)",
    ".cell-values .value": "font-size: 11px; pointer-events: none",
}
# The prefix keeps the rules from applying to a page that inlines the document.
_STYLE = "".join(
    ",".join(f".crawler-plot {selector}" for selector in selectors.split(", ")) + f"{{{declarations}}}"
    for selectors, declarations in _STYLE_RULES.items()
)
# pygal sizes its margins by character count, which is wrong for proportional and wide characters.
# With font sizes of 0 it adds nothing, and `create_chart` sets the margins.
_PYGAL_STYLE = pygal.style.Style(label_font_size=0, value_font_size=0)


def validate_plot_path(path: str) -> None:
    if not path.lower().endswith(".svg"):
        raise UsageError(f"--plot writes SVG, so the file name must end in .svg, got {path}")


def create_chart(
    chart_class: Any, width: float, height: float, *, left: float, right: float, bottom: float, **options: Any
) -> Any:
    """Return a pygal chart whose plot area is `width` by `height` pixels, with these margins around it."""
    return chart_class(
        width=int(left + width + right),
        height=int(height + bottom),
        margin=0,
        margin_left=int(left),
        margin_right=int(right),
        margin_bottom=int(bottom),
        spacing=0,
        css=[],
        js=[],
        style=_PYGAL_STYLE,
        show_legend=False,
        truncate_label=-1,
        no_data_text="",
        **options,
    )


class Figure:
    def __init__(self, width: float, heading: str, caption: str) -> None:
        self.width = int(max(width, estimate_width(caption) + 2 * MARGIN, estimate_width(heading) * 1.6))
        self._root = etree.Element(f"{{{_NAMESPACE}}}svg", {"class": "crawler-plot"}, {None: _NAMESPACE})
        self._root.set("role", "img")
        self._root.set("aria-label", f"{heading}. {caption}")
        self._add_element(self._root, "style").text = _STYLE
        self._add_element(self._root, "rect", width="100%", height="100%", fill="#fff")
        self.add_text(heading, MARGIN, 26, "heading")
        self.add_text(caption, MARGIN, 48, "caption")

    @staticmethod
    def _add_element(parent: etree._Element, tag: str, **attributes: object) -> etree._Element:
        values = {name: str(value) for name, value in attributes.items()}
        return etree.SubElement(parent, f"{{{_NAMESPACE}}}{tag}", values)

    def add_text(
        self, text: str, x: float, y: float, css_class: str = "", *, tooltip: str = "", angle: int = 0
    ) -> None:
        group = self._add_element(self._root, "g", transform=f"translate({x:g} {y:g}) rotate({angle})")
        self._add_element(group, "text", **{"class": css_class}).text = text
        if tooltip:
            self._add_element(group, "title").text = tooltip

    def add_legend(self, entries: Iterable[tuple[str, str, str]], y: float) -> float:
        """Lay out (color, label, tooltip) entries in rows from `y`. Return the y below the last row."""
        x: float = MARGIN
        for color, label, tooltip in entries:
            entry_width = 17 + estimate_width(label)
            if x + entry_width > self.width - MARGIN:
                x, y = MARGIN, y + LEGEND_ROW_HEIGHT
            self._add_element(self._root, "rect", x=f"{x:g}", y=y, width=12, height=12, rx=2, fill=color)
            self.add_text(label, x + 17, y + 6, tooltip=tooltip)
            x += entry_width + 16
        return y + LEGEND_ROW_HEIGHT

    def add_chart(
        self, chart: Any, x: float, y: float, css_class: str = "", line_colors: Iterable[str] = ()
    ) -> None:
        """Add the drawing of `chart`, without pygal's script, style sheet and tooltip data."""
        drawing = chart.render_tree()[-1]
        etree.strip_elements(drawing, "desc")
        for element in drawing.xpath(
            ".//*[contains(@class, 'tooltip-overlay')] | .//g[contains(@class, 'guides')]/title"
        ):
            element.getparent().remove(element)
        for series, color in zip(
            drawing.xpath("g[@class='plot']/g[contains(@class, 'series')]"), line_colors, strict=False
        ):
            series.set("stroke", color)
        group = self._add_element(
            self._root, "g", transform=f"translate({x:g} {y:g})", **{"class": css_class}
        )
        group.append(drawing)

    def render(self, height: float) -> str:
        self._root.set("width", str(self.width))
        self._root.set("height", str(int(height)))
        self._root.set("viewBox", f"0 0 {self.width} {int(height)}")
        return etree.tostring(self._root, encoding="unicode") + "\n"


def render_empty_figure(heading: str) -> str:
    return Figure(400, heading, "There are no counts to plot.").render(HEADING_HEIGHT)
