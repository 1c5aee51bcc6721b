"""What a server holds at rest, which must not grow from one round of the soak to the next."""

import re
from collections.abc import Mapping
from pathlib import Path

from e2e import harness

# How far each may end above its level after the warm-up.
SLACK = {"MiB": 64, "descriptors": 12, "goroutines": 16, "processes": 3}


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
