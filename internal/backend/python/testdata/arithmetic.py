"""A framework that needs only NumPy. Its model file is the text "add and subtract"."""

import os

from neso.frameworks import (
    BadModelError,
    BadRequestError,
    BrokenError,
    Description,
    Framework,
    TensorSpec,
)

REFUSED, FATAL = -1, -2


class Backend(Framework):
    PARAMETERS = frozenset({"known"})
    SETTINGS = frozenset({"known-key"})

    def __init__(self, model):
        super().__init__(model)
        if model.file.read_text() != "add and subtract":
            raise BadModelError(f"{model.file} is damaged")

    def note(self, event):
        with (self.model.dir.parent / "events").open("a") as events:
            print(os.getpid(), event, file=events)

    def describe(self):
        self.note("describe")
        a, b, *outputs = (TensorSpec(n, "FP32", [-1, -1]) for n in ("A", "B", "SUM", "DIFFERENCE"))
        return Description([a, b], outputs)

    def load(self, instance):
        def build(folder):
            self.note("build")
            (folder / "engine").write_text("built")

        if "known" in self.model.parameters:
            self.note("read " + (self.model.kept("engine", build) / "engine").read_text())
            self.model.warn("mind the engine")
        self.note(f"load {instance.kind} {instance.device} with {instance.threads} threads")

    def run(self, inputs, outputs):
        a, b = inputs["A"], inputs["B"]
        self.note(f"run {len(a)}")
        if FATAL in a:
            raise BrokenError("the card has gone")
        if REFUSED in a:
            raise BadRequestError("A is negative")
        return {"SUM": a + b, "DIFFERENCE": a - b}
