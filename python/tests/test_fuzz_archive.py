"""Seeded damage to the zip archives that torch writes."""

import io
import random
from types import SimpleNamespace

import torch

from neso.frameworks import BadModelError, pytorch_archive


def test_a_damaged_archive_is_refused_or_keeps_its_weights(tmp_path):
    weights, whole = torch.arange(1, 65, dtype=torch.uint8), io.BytesIO()
    torch.save(weights, whole)
    file, kept = tmp_path / "model.pt", tmp_path / "kept"
    kept.mkdir()
    model = SimpleNamespace(kept=lambda _, build: build(kept) or kept)
    rng, refusals = random.Random(0), []
    for _ in range(1000):
        damaged = bytearray(whole.getvalue())
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        file.write_bytes(damaged)
        try:
            pytorch_archive.identify(file)
            archive = pytorch_archive.open_copy(model, file, pytorch_archive.Archive)
        except BadModelError as error:
            refusals.append(str(error))
            continue
        if "data/0" in archive.records:
            assert torch.equal(archive.tensor("data/0"), weights)
    assert 0 < len(refusals) < 1000
    assert all("model.pt" in refusal for refusal in refusals)
