"""The command behind `make soak`."""

import argparse
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

from e2e import harness
from e2e.soak import run, zoo


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m e2e.soak", description="Soaks a server.")
    parser.add_argument("--seconds", type=float, default=1200, help="of traffic, in all")
    parser.add_argument("--rounds", type=int, default=10, help="each ends with a rest")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--light", action="store_true", help="only ONNX and Python models")
    args = parser.parse_args()
    if args.rounds < 2 or args.seconds <= 0:
        parser.error("comparing levels takes at least two --rounds, and --seconds above 0")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is stopped too
    scratch = Path(tempfile.mkdtemp(prefix="neso-soak-"))
    print(f"{args.seconds:g} s with seed {args.seed}, in {scratch}", flush=True)
    models = zoo.LIGHT if args.light else zoo.LIGHT + zoo.HEAVY
    binary = harness.neso_binary(scratch)
    problems = run.soak(binary, scratch, models, args.seconds, args.rounds, args.seed)
    for problem, times in Counter(problems).most_common(20):
        print(f"{times} x {problem}")
    if problems:
        print(f"FAILED; the server's log is {scratch / 'server.log'}")
        return 1
    shutil.rmtree(scratch)
    print("passed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
