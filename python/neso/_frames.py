"""The frames of docs/workers.md."""

import json
import struct

REQUESTS, RESPONSE, DONE, CANCEL, CREDIT, CALL, RETURN = range(1, 8)
SEGMENT, RELEASE, RETIRE, FORGET, DEVICE_SEGMENT = range(8, 13)

# The responses of one stream that may be on their way.
WINDOW = 16

HEADER = struct.Struct("<II")
BATCH = struct.Struct("<QII")
U64 = struct.Struct("<Q")
U64_PAIR = struct.Struct("<QQ")

# What brings a size to a multiple of 8, by the size's last three bits.
PADDING = tuple(bytes(-size % 8) for size in range(8))

_encoder = json.JSONEncoder(separators=(",", ":"), allow_nan=False)


def frame(kind: int, body: bytes) -> bytes:
    size = len(body)
    return HEADER.pack(size, kind) + body + PADDING[size & 7]


def to_json(value: object) -> bytes:
    return _encoder.encode(value).encode()
