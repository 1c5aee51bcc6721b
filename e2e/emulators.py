"""Object stores on loopback: MinIO, fake-gcs-server and Azurite, with a relay that can fail."""

import base64
import hashlib
import hmac
import os
import re
import select
import socket
import socketserver
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, urlencode

import requests

from e2e import harness

BUCKET = "models"
ACCOUNT = "nesotest"
SECRET = base64.b64encode(b"a made-up secret, for emulators").decode()
WRONG_SECRET = base64.b64encode(b"another made-up secret").decode()
# No library may look beyond the emulator for credentials.
ISOLATED = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_PROFILE": "",
    "AWS_SESSION_TOKEN": "",
    "GOOGLE_APPLICATION_CREDENTIALS": "",
    "AZURE_STORAGE_AUTH_TYPE": "",
    "TRITON_CLOUD_CREDENTIAL_PATH": "",
}


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to a store. While down is set, it drops them."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Pump)
        self.target = ("127.0.0.1", port)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.down = False


class _Pump(socketserver.BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        with suppress(OSError), socket.create_connection(self.server.target) as store:
            other = {self.request: store, store: self.request}
            while True:
                for end in select.select(list(other), [], [])[0]:
                    if not (data := end.recv(1 << 20)) or self.server.down:
                        return
                    other[end].sendall(data)


class Store(ABC):
    """An emulator with one bucket. Neso goes through the relay, and the test's uploads do not."""

    def __init__(self, port: int) -> None:
        self.host = f"127.0.0.1:{port}"
        self.relay = Relay(port)
        self.session = requests.Session()
        self.session.trust_env = False

    @classmethod
    @contextmanager
    def running(cls, scratch: Path) -> Iterator["Store"]:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        store = cls(port)
        command, env = store.command(port, scratch)
        with (scratch / "log").open("wb") as log:
            process = subprocess.Popen(
                command, env={**os.environ, **env}, cwd=scratch, stdout=log, stderr=log
            )
        threading.Thread(target=store.relay.serve_forever, daemon=True).start()

        def has_bucket() -> bool:
            assert process.poll() is None, (scratch / "log").read_text()
            with suppress(requests.RequestException):
                store.make_bucket()
                return True
            return False

        try:
            harness.wait_until(has_bucket, f"{command[0]} to start", 120)
            yield store
        finally:
            store.relay.shutdown()
            store.relay.server_close()
            store.session.close()
            process.kill()
            process.wait()

    def send(
        self, method: str, target: str, data: bytes = b"", headers: dict[str, str] | None = None
    ) -> requests.Response:
        url = f"http://{self.host}{target}"
        response = self.session.request(method, url, data=data, headers=headers, timeout=60)
        response.raise_for_status()
        return response

    @abstractmethod
    def command(self, port: int, scratch: Path) -> tuple[list[str], dict[str, str]]:
        """Returns the emulator's command line, and what it needs in its environment."""

    @abstractmethod
    def url(self, prefix: str) -> str: ...

    @abstractmethod
    def env(self, secret: str = SECRET) -> dict[str, str]:
        """Returns what Neso needs in its environment."""

    @abstractmethod
    def make_bucket(self) -> None: ...

    @abstractmethod
    def put(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    def delete(self, key: str) -> None: ...


class MinIO(Store):
    PART_SIZE = 5 << 20

    def command(self, port: int, scratch: Path) -> tuple[list[str], dict[str, str]]:
        program = os.environ.get("MINIO", "minio")
        return [program, "server", f"--address={self.host}", f"--certs-dir={scratch}", "data"], {
            "MINIO_ROOT_USER": ACCOUNT,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_CI_CD": "on",
        }

    def url(self, prefix: str) -> str:
        return f"s3://{self.relay.address}/{BUCKET}/{prefix}"

    def env(self, secret: str = SECRET) -> dict[str, str]:
        return {**ISOLATED, "AWS_ACCESS_KEY_ID": ACCOUNT, "AWS_SECRET_ACCESS_KEY": secret}

    def signed(self, method: str, key: str, data: bytes = b"", **query: str) -> requests.Response:
        """Sends a request with AWS's signature version 4."""
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        scope = f"{now[:8]}/us-east-1/s3/aws4_request"
        path, search = quote(f"/{BUCKET}/{key}"), urlencode(sorted(query.items()))
        digest = hashlib.sha256(data).hexdigest()
        headers = {"host": self.host, "x-amz-content-sha256": digest, "x-amz-date": now}
        lines, names = [f"{name}:{value}" for name, value in headers.items()], ";".join(headers)
        request = "\n".join([method, path, search, *lines, "", names, digest]).encode()
        text = "\n".join(["AWS4-HMAC-SHA256", now, scope, hashlib.sha256(request).hexdigest()])
        signature = f"AWS4{SECRET}".encode()
        for part in [*scope.split("/"), text]:
            signature = hmac.digest(signature, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={ACCOUNT}/{scope},"
            f"SignedHeaders={names},Signature={signature.hex()}"
        )
        return self.send(method, f"{path}?{search}", data, headers)

    def make_bucket(self) -> None:
        self.signed("PUT", "")

    def put(self, key: str, data: bytes) -> None:
        if len(data) <= self.PART_SIZE:
            self.signed("PUT", key, data)
            return
        (upload,) = re.findall("<UploadId>(.*)</Up", self.signed("POST", key, uploads="").text)
        parts = ""
        for number, start in enumerate(range(0, len(data), self.PART_SIZE), 1):
            part = data[start : start + self.PART_SIZE]
            sent = self.signed("PUT", key, part, uploadId=upload, partNumber=str(number))
            etag = sent.headers["ETag"]
            parts += f"<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>"
        whole = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>"
        self.signed("POST", key, whole.encode(), uploadId=upload)

    def delete(self, key: str) -> None:
        self.signed("DELETE", key)


class FakeGCS(Store):
    def command(self, port: int, scratch: Path) -> tuple[list[str], dict[str, str]]:
        flags = ["-scheme=http", "-host=127.0.0.1", f"-port={port}", "-backend=memory"]
        return [os.environ["FAKE_GCS_SERVER"], *flags], {}

    def url(self, prefix: str) -> str:
        return f"gs://{BUCKET}/{prefix}"

    def env(self, secret: str = SECRET) -> dict[str, str]:
        return {**ISOLATED, "STORAGE_EMULATOR_HOST": self.relay.address}

    def make_bucket(self) -> None:
        self.send("POST", "/storage/v1/b", f'{{"name": "{BUCKET}"}}'.encode())

    def put(self, key: str, data: bytes) -> None:
        query = urlencode({"uploadType": "media", "name": key})
        self.send("POST", f"/upload/storage/v1/b/{BUCKET}/o?{query}", data)

    def delete(self, key: str) -> None:
        self.send("DELETE", f"/storage/v1/b/{BUCKET}/o/{quote(key, safe='')}")


class Azurite(Store):
    def command(self, port: int, scratch: Path) -> tuple[list[str], dict[str, str]]:
        flags = ["--blobHost=127.0.0.1", f"--blobPort={port}", "--inMemoryPersistence"]
        command = [os.environ["AZURITE"], *flags, "--disableTelemetry", "--silent"]
        return command, {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{SECRET}"}

    def url(self, prefix: str) -> str:
        return f"as://{ACCOUNT}/{BUCKET}/{prefix}"

    def env(self, secret: str = SECRET) -> dict[str, str]:
        return {
            **ISOLATED,
            "AZURE_STORAGE_BLOB_ENDPOINT": f"http://{self.relay.address}/{ACCOUNT}",
            "AZURE_STORAGE_ACCOUNT": ACCOUNT,
            "AZURE_STORAGE_KEY": secret,
        }

    @staticmethod
    def sas(rights: str = "rwdlc") -> str:
        """Returns a shared access signature for the account."""
        fields = {"sp": rights, "ss": "b", "srt": "sco", "se": "2099-01-01", "sv": "2019-12-12"}
        lines = [ACCOUNT, rights, "b", "sco", "", fields["se"], "", "", fields["sv"], ""]
        signature = hmac.digest(base64.b64decode(SECRET), "\n".join(lines).encode(), "sha256")
        return urlencode({**fields, "sig": base64.b64encode(signature)})

    def make_bucket(self) -> None:
        self.send("PUT", f"/{ACCOUNT}/{BUCKET}?restype=container&{self.sas()}")

    def put(self, key: str, data: bytes) -> None:
        target = f"/{ACCOUNT}/{BUCKET}/{quote(key)}?{self.sas()}"
        self.send("PUT", target, data, {"x-ms-blob-type": "BlockBlob"})

    def delete(self, key: str) -> None:
        self.send("DELETE", f"/{ACCOUNT}/{BUCKET}/{quote(key)}?{self.sas()}")
