"""The console's page. One template renders the live page, its updates and the saved report."""

import base64
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from crawler.console import formatting
from crawler.console.charts import draw_area_chart, draw_bar_chart
from crawler.console.formatting import format_bytes, format_compact, format_latency, get_plural
from crawler.console.monitor import Monitor
from crawler.console.status import LIVE_EXAMPLE_COUNT, get_status
from crawler.pipeline.progress import MAX_FAILURE_EXAMPLES
from crawler.pipeline.text import escape_control_characters


class Charts(NamedTuple):
    """The parts of the page that are expensive to draw. A chart with no data is None."""

    timelines: list[tuple[str, str, Markup | None]]
    """Each one's title, unit and SVG."""
    distribution: Markup | None


def _escape_value(value: Any) -> Any:
    """Jinja escapes the HTML after this."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return escape_control_characters(value) if is_text else value


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("crawler.console", "assets"),
    autoescape=True,
    finalize=_escape_value,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters["commas"] = "{:,}".format
_environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
_environment.globals.update(formatting=formatting, LIVE_EXAMPLE_COUNT=LIVE_EXAMPLE_COUNT)
_PAGE, _CONTENT = _environment.get_template("page.html"), _environment.get_template("content.html")
SCRIPT = _environment.get_template("live.js").render()


def render_content(monitor: Monitor, charts: Charts, *, is_live: bool) -> str:
    """Render the part of the page that changes."""
    return _CONTENT.render(
        status=get_status(monitor, LIVE_EXAMPLE_COUNT if is_live else MAX_FAILURE_EXAMPLES),
        monitor=monitor,
        charts=charts,
        is_live=is_live,
        now=formatting.format_timestamp(time.time()),
    )


def render_page(content: str, *, is_live: bool) -> str:
    return _PAGE.render(content=Markup(content), is_live=is_live)


def render_report(monitor: Monitor) -> str:
    """Render a page that has no script and loads nothing."""
    return render_page(render_content(monitor, draw_charts(monitor), is_live=False), is_live=False)


def draw_charts(monitor: Monitor) -> Charts:
    status = get_status(monitor, example_count=0)
    history = status["history"]

    def draw_timeline(key: str, format_value: Callable[[float], str], scale: int = 1) -> Markup | None:
        points = [
            (point["elapsed_seconds"], point[key] * scale) for point in history if point[key] is not None
        ]
        if not points:
            return None
        # A total starts at 0. Any other value describes the interval before it, back to the start.
        initial_value = 0 if key in ("matches", "files") else points[0][1]
        return draw_area_chart([(0, initial_value), *points], format_value)

    if monitor.command == "grep":
        timelines = [
            ("Throughput", "bytes a second", draw_timeline("rate", format_bytes)),
            ("Matches", "so far", draw_timeline("matches", format_compact)),
            ("Files", "so far", draw_timeline("files", format_compact)),
        ]
    else:
        rates = [point["rate"] for point in history if point["rate"]]
        is_slow = rates and statistics.median(rates) < formatting.MIN_PER_SECOND_RATE
        unit = f"{get_plural(monitor.item_name)} a {'minute' if is_slow else 'second'}"
        timelines = [
            ("Throughput", unit, draw_timeline("rate", format_compact, 60 if is_slow else 1)),
            ("Concurrency", "peak requests in flight", draw_timeline("concurrency", format_compact)),
            ("Latency", "a typical response", draw_timeline("latency_seconds", format_latency)),
        ]
    bars = [
        (f"{format_compact(bucket['from'])}+" if bucket["from"] else "0", bucket["terms"])
        for bucket in status["distribution"]
    ]
    return Charts(timelines, draw_bar_chart(bars, format_compact) if bars else None)
