"""Requests for the models of conftest.py, on a connection that the caller controls."""

import json
from http.client import HTTPConnection
from typing import Any

from e2e import harness


def connect(address: str) -> HTTPConnection:
    return HTTPConnection(address, timeout=harness.STOP_TIMEOUT)


def infer(
    connection: HTTPConnection, model: str, x: int, key: str = "", **parameters: Any
) -> int | str:
    """Returns the number that the model answers, or else the status and the body."""
    name, shape = ("INPUT0", [1, 1]) if model == "identity" else ("x", [1])
    inputs = [{"name": name, "shape": shape, "datatype": "INT64", "data": [x]}]
    body = json.dumps({"inputs": inputs, "parameters": parameters}).encode()
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    connection.request("POST", f"/v2/models/{model}/infer", body, headers)
    response = connection.getresponse()
    text = response.read().decode()
    if response.status != 200:
        return f"{response.status} {text}"
    return int(json.loads(text)["outputs"][0]["data"][0])
