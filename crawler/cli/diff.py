"""`crawler diff`: two result files, compared term by term."""

import sys

import click

from crawler.cli.options import Command, Option, Options

_TERMINAL_ROW_LIMIT = 40


def execute_command(options: Options) -> int:
    from crawler.diff.api import open_comparison
    from crawler.diff.output import write_rows
    from crawler.diff.terminal import format_summary
    from crawler.pipeline.loop import run_blocking

    format = options.format or ("table" if sys.stdout.isatty() else "csv")
    is_abridged = format == "table" and not (options.format or options.all) and options.top is None
    with open_comparison(
        options.old,
        options.new,
        column=options.column,
        weight=options.weight,
        max_loss=options.max_loss,
        max_share=options.max_share,
        top=_TERMINAL_ROW_LIMIT if is_abridged else options.top,
        all=options.all,
        encoding=options.encoding,
        report=options.report,
        plot=options.plot,
    ) as comparison:
        run_blocking(write_rows(comparison, format))
    summary = comparison.summary
    if is_abridged and (hidden_count := summary.change_count - _TERMINAL_ROW_LIMIT) > 0:
        click.echo(f"... and {hidden_count:,} more; --top N lists N rows, and --format table all", err=True)
    separator = "\n" if format == "table" and (summary.change_count or options.all) else ""
    click.echo(separator + format_summary(summary), err=True, nl=False)
    return 0 if summary.passed else 1


command = Command(
    "diff",
    execute_command,
    usage="OLD NEW [OPTIONS]",
    arguments={
        click.Argument(
            ["old"]
        ): "the baseline: a result of `crawler run` in any format, or - for standard input",
        click.Argument(["new"]): "the result to compare with it",
    },
    groups={
        "Input": [
            Option(
                "--column",
                metavar="NAME",
                repeatable=True,
                help="the term's column in a --keep-columns file; repeat it if more columns identify a row",
            ),
            Option(
                "--weight", metavar="COLUMN", help="weight each term by this column, such as its frequency"
            ),
            Option("--encoding", metavar="NAME", default="utf-8", help="the encoding of files without a BOM"),
        ],
        "Thresholds": [
            Option(
                "--max-loss", metavar="PERCENT", help="a term may lose this much of its hits, such as 10%"
            ),
            Option(
                "--max-share",
                metavar="PERCENT",
                help="this much of the terms or the weight may exceed --max-loss, or have no count in NEW",
            ),
        ],
        "Output": [
            Option("--top", type=int, metavar="N", help="list only the first N rows"),
            Option("--all", help="also list the unchanged terms"),
            Option(
                "--format",
                choices=("table", "csv", "tsv", "jsonl"),
                help="default: table on a terminal, else csv",
            ),
            Option(
                "--report", metavar="FILE.html", help="save the verdict, the plot and the largest changes"
            ),
            Option("--plot", metavar="FILE.svg", help="save a log-log plot of old against new counts"),
        ],
    },
    epilog=(
        "Example: crawler diff old.csv new.csv --max-loss 10% --max-share 1%\n\n"
        "Exit status: 0 no change or thresholds met, 1 a change or a threshold exceeded, 2 an error."
    ),
)
