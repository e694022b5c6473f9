"""Runs the models on one view: a single endoscope image of a frame."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping

from endoserve.analysis import status
from endoserve.analysis.geometry import get_view_xyxy, xyxy_to_box
from endoserve.analysis.options import MODALITY_TO_PROTO, AnalysisOptions
from endoserve.analysis.postprocessing.bleeding import build_bleeding
from endoserve.analysis.postprocessing.model_output import ModelOutput
from endoserve.analysis.postprocessing.pathology import build_pathology
from endoserve.analysis.postprocessing.polyps import build_polyps
from endoserve.analysis.postprocessing.scene import build_scene
from endoserve.analysis.preprocessing import build_crop_batch, build_view_input
from endoserve.analysis.stream_state import StreamState
from endoserve.arrays import Array, Tensors
from endoserve.errors import ModelError
from endoserve.frames.frame import Frame
from endoserve.frames.quality import assess_quality, has_color
from endoserve.models.card import POLYP_ROLES, ModelCard, Role
from endoserve.runtime.concurrency import gather_or_cancel
from endoserve.v1 import findings_pb2 as pb

logger = logging.getLogger(__name__)


class ViewAnalysis:
    """Builds the findings of one view, running each model at most once.

    The models that take the whole view run concurrently. Their outputs are postprocessed once the
    scene is known, and the pathology model then runs on the polyps' crops.

    Construction preprocesses the view, so it belongs on a worker thread.

    Args:
        model_cards: One card for each model, with every role that the model serves.
        role_cards: One single-role card for each role.
        infer: Runs a model on a batch, and returns its validated outputs.
        record_run: Receives each run that completed, failed or was cancelled.
        stream_state: If given, `compute_findings` also fills the attribute `weak_polyps`.
    """

    def __init__(
        self,
        view: Frame,
        options: AnalysisOptions,
        *,
        model_cards: list[ModelCard],
        role_cards: Mapping[Role, ModelCard],
        infer: Callable[[ModelCard, Array], Awaitable[Tensors]],
        record_run: Callable[[pb.ModelRun], None],
        stream_state: StreamState | None,
    ) -> None:
        self._view, self._options, self._cards = view, options, role_cards
        self._infer, self._record_run, self._stream_state = infer, record_run, stream_state
        self.weak_polyps: list[pb.Polyp] = []
        self._requested_roles = options.roles
        self._findings = pb.Findings(
            width=view.width,
            height=view.height,
            modality=MODALITY_TO_PROTO[options.modality],
            field_of_view=xyxy_to_box(get_view_xyxy(view)) if view.field_of_view.found else None,
            quality=assess_quality(view),
            models=[status.create_pending_run(card, options) for card in role_cards.values()],
        )
        self._runs = dict(zip(role_cards, self._findings.models, strict=True))
        self._has_color = has_color(view)
        view_roles = self._requested_roles - {"pathology"}
        self._view_inputs = [
            (card, build_view_input(card, view)[None])
            for card in model_cards
            if not view_roles.isdisjoint(card.roles)
        ]
        self._model_tasks: dict[Role, asyncio.Task[None]] = {}
        self._outputs: dict[Role, ModelOutput] = {}

    async def compute_findings(self) -> pb.Findings:
        """Runs the models. Raises ModelError if one fails, unless `allow_partial` is set."""
        tasks = []
        for card, batch in self._view_inputs:
            tasks.append(asyncio.create_task(self._run_view_model(card, batch)))
            self._model_tasks |= dict.fromkeys(self._list_requested_roles(card), tasks[-1])
        await gather_or_cancel([*tasks, self._detect_polyps(), self._detect_bleeding()])
        status.set_analysis_statuses(self._findings, self._options)
        status.apply_scene(self._findings, self._options.modality, self._view.declared_anatomy)
        return self._findings

    async def _run_view_model(self, card: ModelCard, batch: Array) -> None:
        tensors = await self._run_model(card, batch)
        if tensors is None:
            return
        for role in self._list_requested_roles(card):
            role_card = self._cards[role]
            self._outputs[role] = ModelOutput(role_card, tensors[role_card.output.name][0])
        if "scene" in card.roles:
            self._findings.scene.CopyFrom(build_scene(self._outputs["scene"]))
            status.set_scene_quality(self._findings, self._cards["scene"], self._options.modality)

    async def _await_outputs(self, *roles: Role) -> list[ModelOutput]:
        """Returns the outputs of the `roles` that succeeded, or none if outside the body."""
        for role in ("scene", *roles):
            if task := self._model_tasks.get(role):
                await task
        if self._findings.quality == pb.QUALITY_OUTSIDE_BODY:
            return []
        return [self._outputs[role] for role in roles if role in self._outputs]

    async def _detect_bleeding(self) -> None:
        for output in await self._await_outputs("bleeding"):
            self._findings.bleeding.CopyFrom(build_bleeding(output, self._view, self._options))

    async def _detect_polyps(self) -> None:
        if outputs := await self._await_outputs(*POLYP_ROLES):
            polyps, self.weak_polyps = build_polyps(
                outputs, self._view, self._options, include_weak=self._stream_state is not None
            )
            self._findings.polyps.extend(polyps)
            await self._classify_polyps()

    async def _classify_polyps(self) -> None:
        card = self._cards.get("pathology") if "pathology" in self._requested_roles else None
        if not card or self._options.modality == "capsule":
            return
        polyps = list(self._findings.polyps)
        if self._stream_state and (needs_pathology := self._stream_state.needs_pathology):
            polyps = [polyp for polyp in polyps if needs_pathology(polyp, self._view)]
        if polyps and (
            tensors := await self._run_model(card, build_crop_batch(card, self._view, polyps))
        ):
            trusted = status.is_pathology_trusted(self._findings.models)
            for polyp, (score,) in zip(polyps, tensors[card.output.name].tolist(), strict=True):
                polyp.pathology.CopyFrom(build_pathology(card, score, trusted=trusted))

    async def _run_model(self, card: ModelCard, batch: Array) -> Tensors | None:
        """Runs a model and records its runs. Returns None if it fails under `allow_partial`."""
        runs = {role: self._runs[role] for role in self._list_requested_roles(card)}
        started_at, tensors = time.perf_counter(), None
        try:
            tensors = await self._infer(card, batch)
            modality, quality = self._options.modality, self._findings.quality
            for role, run in runs.items():
                status.mark_run_completed(
                    run, self._cards[role], modality, quality, has_color=self._has_color
                )
        except ModelError as error:
            for run in runs.values():
                status.mark_run_failed(run)
            if not self._options.allow_partial:
                raise
            logger.warning("%s", error)
        finally:
            latency_ms = 1000 * (time.perf_counter() - started_at)
            for run in runs.values():
                run.latency_ms = latency_ms
                self._record_run(run)
        return tensors

    def _list_requested_roles(self, card: ModelCard) -> list[Role]:
        return [role for role in card.roles if role in self._requested_roles]
