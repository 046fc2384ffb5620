"""Draws learning curves with 95% bootstrap bands, and prints each group's interquartile mean."""

from pathlib import Path

from tfrl.cli.arguments import Parser
from tfrl.errors import UsageError


def run(arguments: list[str]) -> None:
    parser = Parser("tfrl plot", __doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="runs or sweeps")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="a .png, .pdf or .svg")
    parser.add_argument("--x", choices=["steps", "seconds"], default="steps", help="seconds is wall time")
    parser.add_argument("--y", help="a column of metrics.csv, such as val_success_rate [the validation score]")
    options = parser.parse(arguments)
    if options.out.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise UsageError(f"--out must end in .png, .pdf or .svg. Received: {options.out}")
    from tfrl.experiments.plot import plot
    from tfrl.experiments.statistics import describe

    for name, summary in plot(options.folders, options.out, options.x, options.y).items():
        print(f"{name}: {describe(summary)}, from {summary['runs']} finished runs")
    print(f"Wrote {options.out}")
