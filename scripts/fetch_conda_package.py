"""Unpacks one exact linux-64 or noarch package from conda-forge, without its dependencies.

Usage: fetch_conda_package.py NAME VERSION SHA256 DIRECTORY [FILE]

With FILE, only the folder that holds the file of that name is kept.
"""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from rattler import Client, Gateway
from rattler.package_streaming import download_and_extract


async def fetch(name: str, version: str, sha256: str, directory: str, file: str = "") -> None:
    with tempfile.TemporaryDirectory() as temporary:
        scratch, spec, digest = Path(temporary), f"{name} =={version}", bytes.fromhex(sha256)
        found = await Gateway(scratch / "index").query(
            ["conda-forge"], ["linux-64", "noarch"], [spec], recursive=False
        )
        urls = [record.url for records in found for record in records if record.sha256 == digest]
        if not urls:
            sys.exit(f"conda-forge has no build of {spec} with the SHA-256 {sha256}")
        package = scratch / "package"
        await download_and_extract(Client(), urls[0], package, digest)
        kept = next(package.rglob(file)).parent if file else package
        shutil.copytree(kept, directory, dirs_exist_ok=True)


if __name__ == "__main__":
    if len(sys.argv) not in (5, 6):
        sys.exit(__doc__)
    asyncio.run(fetch(*sys.argv[1:]))
