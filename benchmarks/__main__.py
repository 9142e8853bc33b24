"""Runs the chosen suites, or all of them, and prints what they measured.

A suite is a module in this directory, or a package's `__init__.py`, that defines `run_suite(bench)`. Its
name is that of its file, and the first line of its docstring says what it does. It is found by reading
its source, so only the chosen suites are imported.

    def run_suite(bench: Bench) -> None:
        data = write_data(bench.directory, lines=bench.scale_size(1_000_000))
        results = bench.compare(
            "a million lines",
            [Contender("crawler", [*CRAWLER, "grep", "x", data]), Contender("peer", f"peer {data} | sort")],
        )
        bench.report_target("times the peer", results.get_ratio("crawler", "peer"), at_least=2)

`Bench` is in bench.py, `Contender` in compare.py, and `CRAWLER` and `measure_command` in measure.py.
The exit status is 1 when a suite fails or an output is wrong. A missed speed target is only reported.
"""

import argparse
import ast
import compileall
import importlib
import json
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.machine import describe_machine


def find_suites(directory: Path) -> dict[str, str]:
    """Each suite's name and purpose."""
    sources = {path.stem: path for path in directory.glob("*.py")}
    sources |= {path.parent.name: path for path in directory.glob("*/__init__.py")}
    suites = {}
    for name, path in sorted(sources.items()):
        module = ast.parse(path.read_bytes())
        if any(isinstance(node, ast.FunctionDef) and node.name == "run_suite" for node in module.body):
            suites[name] = (ast.get_docstring(module) or "").partition("\n")[0]
    return suites


def parse_options() -> argparse.Namespace:
    suites = find_suites(Path(__file__).parent)
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time the product beside its peers, and compare their outputs.",
        epilog="suites:\n" + "\n".join(f"  {name:12}{purpose}" for name, purpose in suites.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="the suites to run (default: all)")
    parser.add_argument("--runs", type=int, default=3, metavar="N", help="runs of each contender (3)")
    parser.add_argument("--scale", type=float, default=1, metavar="X", help="multiply every size by X")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the cases with TEXT in their title")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suites):
        parser.error(f"no suite named {', '.join(sorted(unknown))}; there are {', '.join(suites)}")
    if options.runs < 1 or options.scale <= 0:
        parser.error(f"--runs and --scale must be greater than 0, got {options.runs} and {options.scale}")
    options.suites = options.suites or list(suites)
    return options


def record_suite(name: str, options: argparse.Namespace) -> dict[str, object]:
    print(f"\n# {name}")
    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix=f"bench-{name}-") as directory:
        bench = Bench(Path(directory), options.runs, options.scale, options.only)
        try:
            importlib.import_module(f"benchmarks.{name}").run_suite(bench)
        except Exception as error:
            traceback.print_exc()
            bench.report_check(f"the suite ran to its end ({type(error).__name__})", False)
    seconds = round(time.monotonic() - start, 1)
    print(f"\n{name} took {seconds} s")
    return {"correct": bench.is_correct, "seconds": seconds, "records": bench.records}


def main() -> int:
    options = parse_options()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    # As pip does for an installed package, and has done for the peers.
    compileall.compile_dir(Path(__file__).parent.parent / "crawler", quiet=2)
    machine = describe_machine()
    print("; ".join(f"{name} {value}" for name, value in machine.items()))
    if options.scale != 1:
        print(f"Sizes are {options.scale:g} times those that the targets were set for.")
    suites = {}
    for name in options.suites:
        suites[name] = record_suite(name, options)
        if options.json:
            report = {"machine": machine, "runs": options.runs, "scale": options.scale, "suites": suites}
            options.json.write_text(json.dumps(report, indent=1) + "\n")
    return 0 if all(suite["correct"] for suite in suites.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
