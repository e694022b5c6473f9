"""The load generator's options."""

from typing import Literal

from pydantic import Field

from endoserve.settings import Settings


class TrialSettings(Settings):
    """The workload of each trial, and the targets that it must meet."""

    mode: Literal["open", "stream", "closed", "mixed"] = Field(
        "open",
        description="open: AnalyzeFrame at --rate. stream: live AnalyzeStream at --rate. "
        "closed: AnalyzeFrame again as soon as a call returns. "
        "mixed: live streams beside a batch client.",
    )
    rooms: int = Field(1, ge=1, description="Number of rooms; with --search, the initial number.")
    rate: float = Field(30, ge=0.1, description="Frames per second in each room.")
    seconds: float = Field(10, ge=0.1, description="Duration of each trial, in seconds.")
    timeout_s: float = Field(5, ge=0.001, description="Deadline of each call, in seconds.")
    batch_callers: int = Field(
        32, ge=1, description="Concurrent callers of the batch client, with --mode mixed."
    )
    batch_timeout_s: float = Field(
        0.2, ge=0.001, description="Deadline of each batch call, in seconds, with --mode mixed."
    )
    search: bool = Field(False, description="Find the most rooms that meet the targets.")
    max_rooms: int = Field(256, ge=1, description="Upper bound of the search.")
    p95_ms: float = Field(33, ge=0, description="Target for the 95th percentile of latency, in ms.")
    max_lost: float = Field(
        0.001, ge=0, le=1, description="Target for the fraction of frames that are lost."
    )
