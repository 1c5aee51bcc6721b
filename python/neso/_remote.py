"""The server as a model's host."""

from __future__ import annotations

from typing import Any

from neso._calls import Call
from neso._codec import Codec
from neso._host import Host
from neso._inbox import Inbox
from neso._link import Link
from neso._outbox import Outbox
from neso._request import InferenceRequest


class Server(Host):
    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link = link
        codec = Codec(link)
        self.inbox = Inbox(link, codec)
        self._outbox = Outbox(link, codec)

    def submit(self, request: InferenceRequest) -> Call:
        return self._outbox.submit(request, self.inbox.calling_batch())

    def call(self, method: str, args: dict[str, Any]) -> Any:
        return self._link.call(method, args)

    def notify(self, method: str, args: dict[str, Any]) -> None:
        self._link.notify(method, args)
