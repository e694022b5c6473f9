"""Polls a PACS, and reports each study whose images have stopped arriving."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from endoserve.errors import ConfigurationError, EndoserveError
from endoserve.frames.decoders.dicom_header import might_hold_endoscopy
from endoserve.pacs.dicomweb import DicomWebClient, PacsError
from endoserve.serialization.files import write_file
from endoserve.settings import PacsSettings, PacsWatchSettings

logger = logging.getLogger(__name__)
MAX_RETRY_DELAY_S = 3600.0
_DIGESTS_BY_STUDY = TypeAdapter(dict[str, str])

# Takes a Study Instance UID, and returns whether all of it was analyzed and stored.
type StudyProcessor = Callable[[str], Awaitable[bool]]


@dataclass
class _StudyState:
    instance_count: object = None  # at the last listing, as the PACS gave it
    image_digest: str = ""  # of its images' UIDs; empty if it has none
    is_listed: bool = False  # whether the last listing succeeded
    due_s: float = 0.0
    retry_delay_s: float = 0.0


class PacsWatcher:
    """Identifies a study's content by its images alone, so that storing results changes nothing."""

    def __init__(
        self, client: DicomWebClient, settings: PacsWatchSettings, process_study: StudyProcessor
    ) -> None:
        if not all("=" in key for key in settings.match or ()):
            raise ConfigurationError("--match must have the form KEY=VALUE")
        self._search_keys = dict(key.split("=", 1) for key in settings.match or ())
        self._client, self._settings, self._process_study = client, settings, process_study
        self._states: dict[str, _StudyState] = {}
        path = settings.state_file
        try:
            content = path.read_text(encoding="utf-8-sig") if path.exists() else "{}"
            self._processed_digests = _DIGESTS_BY_STUDY.validate_json(content)
        except ValidationError, UnicodeDecodeError:
            raise ConfigurationError(f"{path} is not a state file of `pacs watch`") from None
        self._save_state()  # an unwritable file fails now

    async def poll_studies(self) -> None:
        """Searches once, and processes each study that is due. A failed search raises PacsError."""
        counts = await self._client.list_studies(self._search_keys)
        self._states = {uid: self._states.get(uid) or _StudyState() for uid in counts}
        for study_uid, instance_count in counts.items():
            state = self._states[study_uid]
            try:
                if not await self._update_study(study_uid, state, instance_count):
                    self._schedule_retry(study_uid, state, "it is incomplete")
            except ConfigurationError:
                raise
            except (EndoserveError, OSError) as error:
                self._schedule_retry(study_uid, state, str(error))

    async def _update_study(
        self, study_uid: str, state: _StudyState, instance_count: object
    ) -> bool:
        """Returns False if the study was processed, but not all of it."""
        is_changed = instance_count is None or instance_count != state.instance_count
        if not (is_changed or self._is_due(study_uid, state)):
            return True
        state.instance_count = instance_count
        state.is_listed = False
        # Listed again when due, since the search may be as old as the other studies' analyses.
        digest = await self._compute_image_digest(study_uid)
        state.is_listed = True
        if digest != state.image_digest:
            state.image_digest, state.retry_delay_s = digest, 0.0
            state.due_s = time.monotonic() + self._settings.stable_s
        elif self._is_due(study_uid, state):
            logger.info("analyzing study %s", study_uid)
            if not await self._process_study(study_uid):
                return False
            self._processed_digests[study_uid] = digest
            self._save_state()
        return True

    def _is_due(self, study_uid: str, state: _StudyState) -> bool:
        is_new = state.image_digest not in ("", self._processed_digests.get(study_uid))
        return (is_new or not state.is_listed) and time.monotonic() >= state.due_s

    async def _compute_image_digest(self, study_uid: str) -> str:
        instances = await self._client.list_instances(study_uid)
        uids = sorted(
            item.instance_uid for item in instances if might_hold_endoscopy(item.sop_class_uid)
        )
        return hashlib.sha256(" ".join(uids).encode()).hexdigest() if uids else ""

    def _schedule_retry(self, study_uid: str, state: _StudyState, cause: str) -> None:
        delay_s = min(2 * state.retry_delay_s or self._settings.poll_s, MAX_RETRY_DELAY_S)
        state.retry_delay_s, state.due_s = delay_s, time.monotonic() + delay_s
        logger.error("study %r: %s; retrying in %g s", study_uid, cause, delay_s)

    def _save_state(self) -> None:
        content = _DIGESTS_BY_STUDY.dump_json(self._processed_digests, indent=2)
        write_file(self._settings.state_file, content)


async def watch_pacs(
    pacs_settings: PacsSettings, settings: PacsWatchSettings, process_study: StudyProcessor
) -> None:
    """Polls until it is cancelled. It outlasts any outage of the PACS or the models."""
    async with aclosing(DicomWebClient(pacs_settings)) as client:
        watcher = PacsWatcher(client, settings, process_study)
        logger.info("watching %s", pacs_settings.pacs_url)
        while True:
            try:
                await watcher.poll_studies()
            except PacsError as error:
                logger.error("cannot search the PACS: %s; retrying", error)
            await asyncio.sleep(settings.poll_s)
