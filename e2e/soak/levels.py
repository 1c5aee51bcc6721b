"""What a server holds at rest, which must not grow from one round of the soak to the next."""

import re
from collections.abc import Mapping
from pathlib import Path

from e2e import harness

# How far each may end above its highest level in the warm-up. Up to four parked Python processes
# come and go, each with a few descriptors and goroutines.
SLACK = {"MiB": 64, "descriptors": 18, "goroutines": 18, "processes": 4}


def measure(server: harness.Server) -> dict[str, int]:
    process = Path(f"/proc/{server.process.pid}")
    # Mapped files are left out, as the kernel takes their pages back at will.
    kibibytes = re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", (process / "status").read_text())
    return {
        "MiB": sum(map(int, kibibytes)) >> 10,
        "descriptors": len(list((process / "fd").iterdir())),
        "goroutines": int(server.metric("go_goroutines")),
        "processes": len(harness.descendants(server.process.pid)),
    }


def growth(warm: Mapping[str, int], last: Mapping[str, int]) -> list[str]:
    return [
        f"{name} at rest grew from {warm[name]} to {last[name]}"
        for name, slack in SLACK.items()
        if last[name] > warm[name] + slack
    ]
