"""Serves one ONNX model in KServe's JSON, as fast as FastAPI reasonably can.

Usage: python -m bench.fastapi_peer MODEL_FILE
"""

import socket
import sys
from pathlib import Path

import numpy as np
import orjson
import uvicorn
from fastapi import FastAPI, Request, Response

from e2e import models


def application(model: Path) -> FastAPI:
    session = models.reference(model)
    names = [output.name for output in session.get_outputs()]
    app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False})

    # Async and with no request model, so that neither a thread pool nor pydantic is on the path.
    @app.post("/v2/models/{name}/infer")
    async def infer(name: str, request: Request) -> Response:
        inputs = {
            tensor["name"]: np.array(tensor["data"], np.float32).reshape(tensor["shape"])
            for tensor in orjson.loads(await request.body())["inputs"]
        }
        outputs = [
            {"name": output, "datatype": "FP32", "shape": array.shape, "data": array.ravel()}
            for output, array in zip(names, session.run(names, inputs), strict=True)
        ]
        answer = {"model_name": name, "model_version": "1", "outputs": outputs}
        body = orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY)
        return Response(body, media_type="application/json")

    return app


def main() -> None:
    config = uvicorn.Config(
        application(Path(sys.argv[1])),
        loop="uvloop",
        http="httptools",
        ws="none",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        log_level="warning",
    )
    listener = socket.create_server(("127.0.0.1", 0), backlog=config.backlog)
    print(f"msg=listening protocol=http address=127.0.0.1:{listener.getsockname()[1]}")
    print("msg=serving", flush=True)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
