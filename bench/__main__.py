"""Runs Neso and its peers in turn on loopback, and prints a Markdown table of ratios."""

import argparse
import sys
import tempfile
from pathlib import Path

from bench import (
    cloud_start,
    cpp,
    crowds,
    forest,
    frameworks,
    large_tensors,
    latency_target,
    llm,
    loadgen,
    measuring,
    overload,
    padding,
    python_models,
    real_models,
    report,
    serving,
    starting,
    swapping,
    tuning,
    waking,
)
from bench.compare import BenchError, Row, Run
from e2e import harness

# A suite is a module with ROWS, its rows by name. The last one's files stay until the end.
ROWS: dict[str, Row] = {
    **serving.ROWS,
    **real_models.ROWS,
    **crowds.ROWS,
    **overload.ROWS,
    **latency_target.ROWS,
    **padding.ROWS,
    **large_tensors.ROWS,
    **python_models.ROWS,
    **cpp.ROWS,
    **frameworks.ROWS,
    **forest.ROWS,
    **swapping.ROWS,
    **waking.ROWS,
    **llm.ROWS,
    **loadgen.ROWS,
    **measuring.ROWS,
    **tuning.ROWS,
    **cloud_start.ROWS,
    **starting.ROWS,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument(
        "--rows",
        nargs="+",
        choices=ROWS,
        default=list(ROWS),
        metavar="ROW",
        help=f"rows to run: {', '.join(ROWS)} (default: all)",
    )
    parser.add_argument("--rounds", type=int, default=9, help="pairs of measurements (default: 9)")
    parser.add_argument("--seconds", type=int, default=3, help="length of each (default: 3)")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.seconds < 1:
        parser.error("--rounds and --seconds must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    results = []
    failure = None
    with tempfile.TemporaryDirectory(prefix="neso-bench-") as shared:
        binary = harness.neso_binary(Path(shared))
        for name in arguments.rows:
            print(name, file=sys.stderr)
            with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=shared) as scratch:
                run = Run(binary, Path(scratch), Path(shared), arguments.rounds, arguments.seconds)
                try:
                    results += ROWS[name](run)
                except (BenchError, harness.ServerError) as error:
                    failure = f"{name}: {error}"
                    break
    if results:
        print(report.table(results))
        print(f"\n{report.conditions(arguments.rounds, arguments.seconds)}")
    sys.exit(failure)


if __name__ == "__main__":
    main()
