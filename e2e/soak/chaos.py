"""What the soak does to its own server while requests are in flight."""

import os
import random
import shutil
import signal
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException

from e2e import harness
from e2e.soak import processes, zoo
from e2e.soak.caller import HANG_SECONDS
from e2e.soak.ledger import Ledger
from e2e.soak.repository import Repository

# A framework takes seconds to start, so it is disturbed less often, and has time to answer.
SLOW_STARTERS_ODDS = 0.1
# The server checksums a file up to this size before it uses it. A larger one may answer first.
CHECKED_BYTES = 8 << 20


class Chaos:
    """Each action runs in a thread of its own, and gets that thread's generator."""

    def __init__(
        self,
        server: harness.Server,
        repository: Repository,
        snapshots: Path,
        models: Sequence[zoo.Model],
        veterans: Collection[int],
        ledger: Ledger,
    ) -> None:
        self._server, self._repository, self._snapshots = server, repository, snapshots
        self._models = [model for model in models if not model.veteran]
        self._veterans, self._ledger = veterans, ledger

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
        if not (family := [p for p in harness.descendants(server) if p not in self._veterans]):
            return
        pid = chance.choice(family)
        with suppress(ProcessLookupError, FileNotFoundError):
            # The descriptor keeps to this process, even if it ends and its id is used again.
            handle = os.pidfd_open(pid)
            try:
                # A killed build is not tried again for minutes, which leaves nothing to damage.
                builder = processes.name(pid) == "neso-snapshot"
                # Without its parked process, a framework's worker is charged for all the pages
                # that they shared, and the pinned models rightly fill the budget.
                lucky = chance.random() > SLOW_STARTERS_ODDS or processes.parent(pid) == server
                spared = lucky and processes.is_framework(pid)
                if not builder and not spared and pid in harness.descendants(server):
                    self._ledger.kills[pid] = time.time()
                    signal.pidfd_send_signal(handle, signal.SIGKILL)
                    self._ledger.count("chaos", "kill")
            finally:
                os.close(handle)

    def damage(self, chance: random.Random) -> None:
        """Deletes or replaces a snapshot's file. It never edits one, which may be mapped."""
        with suppress(FileNotFoundError):  # the server has just deleted the snapshot
            manifests = sorted(self._snapshots.glob("v*/entries/*/*/manifest.json"))
            if not manifests:
                return
            entry = chance.choice(manifests).parent
            if not (files := sorted(path for path in entry.rglob("*") if path.is_file())):
                return
            victim = chance.choice(files)
            content = bytearray(victim.read_bytes())
            checked = 0 < len(content) <= CHECKED_BYTES
            (way,) = chance.choices(["delete", "halve", "flip"], [1, 1, 2 if checked else 0])
            match way:
                case "delete":
                    victim.unlink()
                case "halve":
                    self._replace(victim, content[: len(content) // 2])
                case "flip":
                    # Four in a row include a float's exponent, so an answer would show it.
                    at = chance.randrange(len(content))
                    content[at : at + 4] = bytes(byte ^ 0x40 for byte in content[at : at + 4])
                    self._replace(victim, content)
            self._ledger.count("damage", way)

    def _replace(self, victim: Path, content: bytearray) -> None:
        """Keeps the file's mode and time, so that neither gives the damage away."""
        staged = self._snapshots.with_name("damaged")
        staged.unlink(missing_ok=True)
        staged.write_bytes(content)
        shutil.copystat(victim, staged)
        staged.replace(victim)

    def _control(
        self,
        action: str,
        model: zoo.Model,
        call: Callable[[grpcclient.InferenceServerClient, str], object],
    ) -> None:
        try:
            with grpcclient.InferenceServerClient(self._server.grpc) as client:
                call(client, model.name)
            self._ledger.count("chaos", action)
        except InferenceServerException as error:
            self._ledger.faults.append(f"{model.name}: {action}: {error}")
