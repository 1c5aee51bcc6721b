"""Profiles a server under load on tiny, and leaves the profiles of each load in a folder."""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path

from bench import store
from bench.builds import LOADS
from bench.compare import Run
from bench.workload import Workload
from e2e import harness, models


def profile(run: Run, load_name: str, folder: Path) -> float:
    work = Workload(run.scratch, "tiny", models.tiny())
    flag = f"--snapshot-dir={store.bake(run, work.repository)}"
    folder.mkdir(parents=True, exist_ok=True)
    env = {"PROFILES": str(folder)}
    with closing(harness.serve(run.binary, run.scratch, work.repository, flag, env=env)) as server:
        load, callers = LOADS[load_name]
        return load(work, server, callers)(run.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.profiles", description=__doc__)
    parser.add_argument("folder", type=Path, help="gets LOAD/cpu.pprof and LOAD/allocs.pprof")
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--seconds", type=int, default=10, help="of each load (default: 10)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="neso-profiles-") as shared:
        binary = harness.go_build("./bench/profiled", Path(shared, "neso"))
        for name in args.loads:
            run = Run(binary, Path(shared, name), Path(shared), 1, args.seconds)
            print(f"{name}: {profile(run, name, (args.folder / name).resolve()):,.0f}/s")


if __name__ == "__main__":
    main()
