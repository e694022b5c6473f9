import asyncio
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from endoserve.backends import embedded
from endoserve.errors import ConfigurationError
from endoserve.frames.frame import Frame
from endoserve.models import store
from tests.support.samples import render_clean_screen, render_screen
from tests.support.tiny_model import assert_outputs_correct, open_backend, write_tiny_model

# Only a process's first `to_dtype()` call can deadlock, so each trial is a new fork.
TO_DTYPE_RACE_SCRIPT = """
import os, signal, threading
import endoserve.backends.embedded
import openvino

def convert_type(barrier):
    barrier.wait()
    openvino.Type.f32.to_dtype()

for _ in range(40):
    if os.fork() == 0:
        signal.alarm(30)
        barrier = threading.Barrier(4)
        threads = [threading.Thread(target=convert_type, args=[barrier]) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        os._exit(0)
    assert os.wait()[1] == 0, "to_dtype() deadlocked"
"""


@pytest.mark.parametrize("core_count", [1, 2, 16])
async def test_concurrent_and_batched_outputs_match_sequential(monkeypatch, core_count):
    monkeypatch.setattr(embedded, "count_usable_cores", lambda: core_count)
    model = store.load_profile("realtime")[0]
    card, backend = model.card, embedded.EmbeddedBackend([model], low_latency=True)
    images = render_screen(), render_clean_screen(), render_screen()[::-1].copy()
    batch = np.stack([Frame(rgb, 960, 540).get_view(card.input.size_wh) for rgb in images])

    async def infer_batch(items):
        return (await backend.infer(card, {card.input.name: items}, 0))[card.output.name]

    sequential = [await infer_batch(item[None]) for item in batch]
    assert sequential[0].max() > 0.9 > sequential[1].max()
    *concurrent, batched = await asyncio.gather(
        *(infer_batch(item[None]) for item in batch), infer_batch(batch)
    )
    np.testing.assert_allclose(concurrent, sequential, atol=1e-5)
    np.testing.assert_allclose(batched, np.concatenate(sequential), atol=1e-5)
    await backend.close()


@pytest.mark.parametrize("roles", [("localizer", "scene"), ("localizer",), ("scene",)])
async def test_output_of_each_selected_role_is_returned(tmp_path, roles):
    model = replace(write_tiny_model(tmp_path), selected_roles=roles)
    async with open_backend(model) as backend:
        await assert_outputs_correct(backend, model.active_card)


@pytest.mark.parametrize("change", [{"name": "missing"}, {"labels": ["cecum"]}])
def test_extra_output_must_match_graph(tmp_path, change):
    model = write_tiny_model(tmp_path)
    scene = model.card.extra_roles["scene"]
    scene = scene.model_copy(update={"output": scene.output.model_copy(update=change)})
    card = model.card.model_copy(update={"extra_roles": {"scene": scene}})
    with pytest.raises(ConfigurationError, match="does not match the graph"):
        embedded.validate_graph(replace(model, card=card))


async def test_graph_is_hashed_once_at_startup(monkeypatch):
    hashed_paths, compute_sha256 = [], store.compute_sha256

    def record_sha256(path):
        hashed_paths.append(path)
        return compute_sha256(path)

    monkeypatch.setattr(store, "compute_sha256", record_sha256)
    monkeypatch.setattr(embedded, "count_usable_cores", lambda: 2)  # compiles the graph twice
    model = store.load_profile("realtime")[0]
    await embedded.EmbeddedBackend([model], low_latency=True).close()
    assert hashed_paths == [model.directory / "model.onnx"]


def test_concurrent_to_dtype_calls_do_not_deadlock():
    subprocess.run([sys.executable, "-c", TO_DTYPE_RACE_SCRIPT], check=True)
