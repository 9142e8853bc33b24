"""Plots as self-contained SVG documents, drawn by pygal from a bounded selection of the rows."""

from crawler.pipeline.plots.comparison import ComparisonPoint, render_comparison
from crawler.pipeline.plots.figure import validate_plot_path
from crawler.pipeline.plots.heat_map import HeatMap
from crawler.pipeline.plots.top_terms import TopTermsPlot
from crawler.pipeline.plots.trend import TrendPlot

__all__ = [
    "ComparisonPoint",
    "HeatMap",
    "TopTermsPlot",
    "TrendPlot",
    "render_comparison",
    "validate_plot_path",
]
