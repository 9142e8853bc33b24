"""The plot and the HTML report of a comparison."""

import base64
import datetime
from collections.abc import Mapping

import jinja2

from crawler.diff.highlights import TABLE_CHANGES, Highlights
from crawler.diff.job import Comparison
from crawler.diff.summary import CHANGE_DESCRIPTIONS
from crawler.diff.terminal import format_cells
from crawler.pipeline.loop import run_blocking
from crawler.pipeline.plots import ComparisonPoint, render_comparison
from crawler.pipeline.sink import open_sink
from crawler.pipeline.text import escape_control_characters
from crawler.version import __version__

_TABLE_HEADINGS = {
    "lost": "Lost all hits",
    "losses": "Largest losses",
    "gains": "Largest gains",
    "unmatched": "Not compared",
}


def save_documents(
    comparison: Comparison, highlights: Highlights, paths: Mapping[str, str], old_name: str, new_name: str
) -> None:
    """`paths` has the key `report`, `plot`, or both."""
    plot = render_comparison([ComparisonPoint(*point) for point in highlights.get_points()])
    documents = {"plot": plot, "report": _render_report(comparison, highlights, plot, old_name, new_name)}

    async def write_documents() -> None:
        for name, path in paths.items():
            async with open_sink(path) as sink:
                await sink.write(documents[name].encode())

    run_blocking(write_documents())


def _render_report(
    comparison: Comparison, highlights: Highlights, plot: str, old_name: str, new_name: str
) -> str:
    summary = comparison.summary
    tables = [
        {
            "id": name,
            "heading": _TABLE_HEADINGS[name],
            "total": sum(summary.counts[change] for change in TABLE_CHANGES[name]),
            "rows": format_cells(comparison.select_output_columns(rows), summary.weight_column is not None),
        }
        for name, rows in highlights.tables.items()
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("crawler.diff", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"commas": "{:,}".format, "printable": escape_control_characters}
    return environment.get_template("report.html").render(
        summary=summary,
        descriptions=CHANGE_DESCRIPTIONS,
        tables=tables,
        key_count=len(comparison.key_names),
        plot=base64.b64encode(plot.encode()).decode(),
        old_name=old_name,
        new_name=new_name,
        version=__version__,
        created_at=f"{datetime.datetime.now(datetime.UTC):%Y-%m-%d %H:%M} UTC",
    )
