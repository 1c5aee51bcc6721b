"""What the soak does to its own server while requests are in flight."""

import os
import random
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException

from e2e import harness
from e2e.soak import zoo
from e2e.soak.caller import HANG_SECONDS
from e2e.soak.ledger import Ledger, Refusal
from e2e.soak.repository import Repository

# A framework takes seconds to start, so it is disturbed less often, and has time to answer.
SLOW_STARTERS_ODDS = 0.1


class Chaos:
    """Each action runs in a thread of its own, and gets that thread's generator."""

    def __init__(
        self,
        server: harness.Server,
        repository: Repository,
        snapshots: Path,
        models: Sequence[zoo.Model],
        ledger: Ledger,
    ) -> None:
        self._server, self._repository, self._snapshots = server, repository, snapshots
        self._models, self._ledger = models, ledger

    def swap(self, chance: random.Random) -> None:
        def load(client: grpcclient.InferenceServerClient, name: str) -> None:
            self._repository.swap(
                name, lambda _: client.load_model(name, client_timeout=HANG_SECONDS)
            )

        odds = [SLOW_STARTERS_ODDS if model.pinned else 1 for model in self._models]
        self._control("swap", chance.choices(self._models, odds)[0], load)

    def evict(self, chance: random.Random) -> None:
        self.unload(chance.choice([model for model in self._models if not model.pinned]))

    def unload(self, model: zoo.Model) -> None:
        self._control(
            "unload", model, lambda c, name: c.unload_model(name, client_timeout=HANG_SECONDS)
        )

    def kill(self, chance: random.Random) -> None:
        """Kills a worker, or the parked Python process that workers are forked from."""
        server = self._server.process.pid
        if not (family := harness.descendants(server)):
            return
        pid = chance.choice(family)
        with suppress(ProcessLookupError, FileNotFoundError):
            # The descriptor keeps to this process, even if it ends and its id is used again.
            handle = os.pidfd_open(pid)
            try:
                # A killed build is not tried again for minutes, which leaves nothing to damage.
                builder = Path(f"/proc/{pid}/comm").read_text().strip() == "neso-snapshot"
                if not builder and not _spared(pid, chance) and pid in harness.descendants(server):
                    self._ledger.kills[pid] = time.monotonic()
                    signal.pidfd_send_signal(handle, signal.SIGKILL)
                    self._ledger.count("chaos", "kill")
            finally:
                os.close(handle)

    def damage(self, chance: random.Random) -> None:
        """Deletes a snapshot's file or halves it, never in place: the server may have it mapped."""
        with suppress(FileNotFoundError):  # the server has just deleted the snapshot
            manifests = sorted(self._snapshots.glob("v*/entries/*/*/manifest.json"))
            if not manifests:
                return
            entry = chance.choice(manifests).parent
            if not (files := sorted(path for path in entry.rglob("*") if path.is_file())):
                return
            victim = chance.choice(files)
            if chance.random() < 0.3:
                victim.unlink()
            else:
                content, half = victim.read_bytes(), self._snapshots.with_name("half")
                half.write_bytes(content[: len(content) // 2])
                half.chmod(0o600)
                half.replace(victim)
            self._ledger.count("chaos", "damage")

    def _control(
        self,
        action: str,
        model: zoo.Model,
        call: Callable[[grpcclient.InferenceServerClient, str], object],
    ) -> None:
        sent = time.monotonic()
        try:
            with grpcclient.InferenceServerClient(self._server.grpc) as client:
                call(client, model.name)
            self._ledger.count("chaos", action)
        except InferenceServerException as error:
            names = model.name, *model.members
            self._ledger.refusals.append(
                Refusal(names, sent, time.monotonic(), f"{action}: {error}")
            )


def _spared(pid: int, chance: random.Random) -> bool:
    libraries = Path(f"/proc/{pid}/maps").read_text()
    framework = "libtorch" in libraries or "libtensorflow" in libraries
    return chance.random() > SLOW_STARTERS_ODDS and framework
