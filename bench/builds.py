"""Runs builds of Neso in turn on tiny, where the server's own work shows, against the first."""

import argparse
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from bench import report
from bench.compare import Rate, Result, Run, interleave_peers, summarize
from bench.serving import CALLERS, neso
from bench.workload import Workload
from e2e import harness, models

LOADS: dict[str, tuple[Callable[[Workload, harness.Server, int], Rate], int]] = {
    "json": (Workload.over_json, CALLERS),
    "grpc": (Workload.over_grpc, CALLERS),
    "json-one": (Workload.over_json, 1),
    "grpc-one": (Workload.over_grpc, 1),
}


def compare(runs: list[Run], loads: list[str]) -> list[Result]:
    works = [Workload(run.scratch, "tiny", models.tiny()) for run in runs]
    base, *others = runs
    results = []
    with ExitStack() as stack:
        servers = [stack.enter_context(neso(*each)) for each in zip(runs, works, strict=True)]
        for name in loads:
            load, callers = LOADS[name]
            rates = [load(*each, callers) for each in zip(works, servers, strict=True)]
            for other, pairs in zip(others, interleave_peers(base, *rates), strict=True):
                flipped = [(new, old) for old, new in pairs]
                label = f"{other.binary.name}, {name}"
                results.append(summarize(label, base.binary.name, None, flipped))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.builds", description=__doc__)
    parser.add_argument("base", type=Path, help="the binary to beat")
    parser.add_argument("others", type=Path, nargs="+", help="binaries with a change")
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--rounds", type=int, default=21, help="of measurements (default: 21)")
    parser.add_argument("--seconds", type=int, default=1, help="length of each (default: 1)")
    args = parser.parse_args()
    if args.rounds < 1 or args.seconds < 1:
        parser.error("--rounds and --seconds must be at least 1")
    with tempfile.TemporaryDirectory(prefix="neso-builds-") as shared:
        runs = [
            Run(binary.resolve(), Path(shared, str(i)), Path(shared), args.rounds, args.seconds)
            for i, binary in enumerate([args.base, *args.others])
        ]
        print(report.table(compare(runs, args.loads)))


if __name__ == "__main__":
    main()
