"""Fetches ONNX Runtime's C headers, which its wheel lacks, from conda-forge.

Usage: fetch_onnxruntime_headers.py VERSION SHA256 DIRECTORY
"""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from rattler import Client, Gateway
from rattler.package_streaming import download_and_extract


async def fetch(version: str, sha256: bytes, destination: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        # The headers are the same on every platform.
        spec = f"onnxruntime-cpp =={version}"
        found = await Gateway(scratch / "index").query(
            ["conda-forge"], ["linux-64"], [spec], recursive=False
        )
        urls = [record.url for records in found for record in records if record.sha256 == sha256]
        if not urls:
            sys.exit(f"conda-forge has no build of {spec} with the SHA-256 {sha256.hex()}")
        await download_and_extract(Client(), urls[0], scratch / "package", sha256)
        header = next((scratch / "package").rglob("onnxruntime_c_api.h"))
        shutil.copytree(header.parent, destination, dirs_exist_ok=True)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    asyncio.run(fetch(sys.argv[1], bytes.fromhex(sys.argv[2]), Path(sys.argv[3])))
