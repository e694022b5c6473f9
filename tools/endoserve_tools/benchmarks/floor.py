"""The lower bound on a frame's latency: decoding and inference, with no serving overhead."""

from collections.abc import Callable, Sequence

from endoserve.backends.embedded import EmbeddedBackend
from endoserve.frames.frame import Frame
from endoserve_tools.benchmarks.inputs import load_benchmark_models
from endoserve_tools.benchmarks.recording import ModelCall, record_calls
from endoserve_tools.benchmarks.timing import measure_median_ms

MIN_SAMPLE_COUNT = 40

type Decoder = Callable[[], Frame]


class LatencyFloor:
    """Times decoding plus the benchmarked profile's models, on model inputs prepared in advance."""

    def __init__(self) -> None:
        self._models = load_benchmark_models()
        self._backend = EmbeddedBackend(self._models, low_latency=True)

    def measure_ms(self, decoders: Sequence[Decoder]) -> float:
        """Returns the median time per frame. A decoder must not cache its result."""
        jobs = [
            (decode, record_calls(self._models, self._backend, decode)[1]) for decode in decoders
        ]
        return measure_median_ms(self._run_job, jobs * max(1, MIN_SAMPLE_COUNT // len(jobs)))

    def _run_job(self, job: tuple[Decoder, list[ModelCall]]) -> None:
        decode, calls = job
        decode()
        for call in calls:
            self._backend.infer_sync(*call)
