"""Your own routes, in FastAPI, in front of models that Neso runs."""

import json
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

import grpc
import numpy as np
from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel, Field
from tritonclient.grpc.aio import InferenceServerClient, InferInput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

ADDRESS = os.environ.get("NESO_GRPC_ADDRESS", "localhost:8001")
TIMEOUT = float(os.environ.get("INFER_TIMEOUT", "5"))
STREAM_TIMEOUT = float(os.environ.get("STREAM_TIMEOUT", "300"))
API_KEY = os.environ.get("NESO_API_KEY")
HEADERS = {"authorization": f"Bearer {API_KEY}"} if API_KEY else {}

log = logging.getLogger(__name__)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    # One connection carries all calls at once. It is made when first used, and remade if it
    # breaks, so Neso may start later. gRPC would wait up to two minutes between attempts.
    options = [("grpc.max_reconnect_backoff_ms", 1000), ("grpc.max_receive_message_length", -1)]
    async with InferenceServerClient(ADDRESS, channel_args=options) as client:
        yield {"neso": client}


async def shared_client(request: Request) -> InferenceServerClient:
    return request.state.neso


Neso = Annotated[InferenceServerClient, Depends(shared_client)]
app = FastAPI(lifespan=lifespan)


def tensor(name: str, array: np.ndarray) -> InferInput:
    described = InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return described.set_data_from_numpy(array)


def explain(error: InferenceServerException) -> tuple[int, str]:
    """Returns the status and the words for your caller. A traceback goes only to the log."""
    log.warning("Neso: %s", error)
    match error.status():
        case "StatusCode.INVALID_ARGUMENT":
            return 400, error.message()
        case "StatusCode.UNAVAILABLE" | "StatusCode.RESOURCE_EXHAUSTED":
            return 503, "the model is busy or not running; try again"
        # If the server notices the deadline first, it cancels the call.
        case "StatusCode.DEADLINE_EXCEEDED" | "StatusCode.CANCELLED":
            return 504, "the model took too long"
        case _:  # also a missing model or a wrong key, which the caller cannot mend
            return 502, "the model failed"


@app.exception_handler(InferenceServerException)
async def answer_with_error(request: Request, error: InferenceServerException) -> JSONResponse:
    status, detail = explain(error)
    return JSONResponse({"detail": detail}, status, {"Retry-After": "1"} if status == 503 else None)


@app.get("/health")
async def health(neso: Neso) -> JSONResponse:
    ready = await neso.is_server_ready(headers=HEADERS, client_timeout=TIMEOUT)
    return JSONResponse({"ready": ready}, 200 if ready else 503)


Feature = Annotated[float, Field(ge=-1e6, le=1e6)]


class Rows(BaseModel):
    rows: list[tuple[Feature, Feature]] = Field(min_length=1, max_length=32)


class Scores(BaseModel):
    scores: list[float]
    model_version: str


@app.post("/score")
async def score(body: Rows, neso: Neso) -> Scores:
    features = tensor("features", np.array(body.rows, np.float32))
    result = await neso.infer("score", [features], headers=HEADERS, client_timeout=TIMEOUT)
    return Scores(
        scores=result.as_numpy("score")[:, 0].tolist(),
        model_version=result.get_response().model_version,
    )


class Prompt(BaseModel):
    prompt: str = Field(min_length=1, max_length=10_000)
    max_tokens: int = Field(64, ge=1, le=1024)


async def pieces(responses: Any) -> AsyncIterator[str]:
    """Yields a stream's text. tritonclient reports its errors in two ways, and this in one."""
    try:
        async for result, error in responses:
            # A refusal before the queue has only words.
            if error and "Exceeds maximum queue size" in error.message():
                raise InferenceServerException(error.message(), "StatusCode.UNAVAILABLE")
            if error:
                raise error
            if (text := result.as_numpy("text_output")) is not None and text[0]:
                yield text[0].decode(errors="replace")
    except grpc.RpcError as error:
        raise InferenceServerException(error.details(), str(error.code())) from error


async def generation(body: Prompt, neso: Neso) -> AsyncIterator[tuple[str, AsyncIterator[str]]]:
    """Gives the first piece and the rest. As a dependency it runs before the status is sent."""
    sampling = json.dumps({"max_tokens": body.max_tokens})
    inputs = [
        tensor("text_input", np.array([body.prompt.encode()], object)),
        tensor("stream", np.array([True])),
        tensor("sampling_parameters", np.array([sampling.encode()], object)),
    ]

    async def requests() -> AsyncIterator[dict[str, Any]]:
        yield {"model_name": "writer", "inputs": inputs}

    # With this header, a model's error ends the stream with a status code.
    headers = {**HEADERS, "triton_grpc_error": "true"}
    responses = neso.stream_infer(requests(), stream_timeout=STREAM_TIMEOUT, headers=headers)
    try:
        rest = pieces(responses)
        yield await anext(rest, ""), rest
    finally:
        responses.cancel()  # stops the model if the caller has hung up


@app.post("/write", response_class=EventSourceResponse)
async def write(
    begun: Annotated[tuple[str, AsyncIterator[str]], Depends(generation)],
) -> AsyncIterator[ServerSentEvent]:
    first, rest = begun
    yield ServerSentEvent(data={"text": first})
    try:
        async for text in rest:
            yield ServerSentEvent(data={"text": text})
    except InferenceServerException as error:
        status, detail = explain(error)
        yield ServerSentEvent(event="error", data={"status": status, "detail": detail})
