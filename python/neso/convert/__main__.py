"""Runs one conversion: python -m neso.convert FOLDER.

It reads job.json and samples.bin in the folder, and explains a failure in failure.json.
"""

import importlib
import json
import sys
import traceback
from pathlib import Path

from neso.convert.job import InapplicableError, Job
from neso.frameworks import BadModelError

_LOOKUPS = ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname")


def _stay_offline(event: str, _arguments: object) -> None:
    """No conversion needs a network, so this stops whatever a package might report home."""
    if event in _LOOKUPS:
        raise PermissionError("a converter may not use the network")


def _explain(error: BaseException) -> str:
    if isinstance(error, InapplicableError | BadModelError):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        return f"{sys.executable} lacks {error.name}; install it there, or drop --python"
    while error.__cause__:  # the exporters wrap it in pages of advice
        error = error.__cause__
    summary = " ".join(str(error).strip().partition("\n\n")[0].split())
    return f"{type(error).__name__}: {summary[:400]}"


def main(folder: Path) -> int:
    sys.addaudithook(_stay_offline)
    job = Job.read(folder)
    try:
        importlib.import_module(f"neso.convert.{job.converter}").convert(job)
    except Exception as error:
        traceback.print_exc()
        failure = {"reason": _explain(error), "inapplicable": isinstance(error, InapplicableError)}
        (folder / "failure.json").write_text(json.dumps(failure))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
