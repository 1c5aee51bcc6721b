"""What a server holds at rest, which must not grow from one round of the soak to the next."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from e2e import harness
from e2e.soak import processes

# How far each may end above its highest level in the warm-up. Up to four parked Python processes
# come and go, each with a few descriptors and goroutines.
SLACK = {"MiB": 64, "descriptors": 18, "goroutines": 18, "processes": 4}
# The same for the MiB of each veteran's worker.
WORKER_SLACK = 16


def measure(server: harness.Server, veterans: Sequence[int]) -> dict[str, int]:
    pid = server.process.pid
    levels = {
        "MiB": processes.mebibytes(pid),
        "descriptors": len(list(Path(f"/proc/{pid}/fd").iterdir())),
        "goroutines": int(server.metric("go_goroutines")),
        "processes": len(harness.descendants(pid)),
    }
    try:
        return levels | {f"MiB in worker {w}": processes.mebibytes(w) for w in veterans}
    except FileNotFoundError as error:
        raise harness.ServerError(f"a worker that was left in peace has ended: {error}") from None


def growth(warm: Mapping[str, int], last: Mapping[str, int]) -> list[str]:
    return [
        f"{name} at rest grew from {warm[name]} to {last[name]}"
        for name in warm
        if last[name] > warm[name] + SLACK.get(name, WORKER_SLACK)
    ]
