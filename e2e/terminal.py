"""Runs a command on a pseudo-terminal, as a user at a keyboard does."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

TIMEOUT = 60.0


@dataclass
class Terminal:
    process: subprocess.Popen[bytes]
    keyboard: int
    screen: bytes = b""
    _seen: int = 0

    def type(self, keys: str) -> None:
        os.write(self.keyboard, keys.encode())

    def expect(self, pattern: str) -> str:
        """Waits for a regular expression, and returns the output since the last one."""
        deadline = time.monotonic() + TIMEOUT
        while not (match := re.compile(pattern.encode()).search(self.screen, self._seen)):
            if time.monotonic() > deadline:
                raise TimeoutError(f"no {pattern!r} in {self.screen[self._seen :][-2000:]!r}")
            if select.select([self.keyboard], [], [], 0.05)[0]:
                self.screen += os.read(self.keyboard, 65536)
            elif self.process.poll() is not None:
                deadline = min(deadline, time.monotonic() + 0.5)
        text, self._seen = self.screen[self._seen : match.end()], match.end()
        return text.decode(errors="replace")

    def wait(self) -> int:
        return self.process.wait(TIMEOUT)

    def is_cooked(self) -> bool:
        """Whether the terminal is as a shell needs it back."""
        wanted = termios.ECHO | termios.ICANON | termios.ISIG
        return bool(termios.tcgetattr(self.keyboard)[3] & wanted == wanted)


@contextmanager
def run(*command: str | Path, env: Mapping[str, str] | None = None) -> Iterator[Terminal]:
    keyboard, device = pty.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 100, 0, 0))
    # Ctrl-C signals only the processes that the terminal controls.
    process = subprocess.Popen(
        ["setsid", "--ctty", *command],
        stdin=device,
        stdout=device,
        stderr=device,
        env={**os.environ, **(env or {})},
    )
    try:
        yield Terminal(process, keyboard)
    finally:
        process.kill()
        process.wait()
        os.close(keyboard)
        os.close(device)
