"""Stores a study's DICOM results in a PACS."""

from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from pydicom import Dataset

from endoserve.pacs.dicomweb import DicomWebClient, PacsError


@dataclass
class StoreOutcome:
    """How many results were stored or already there, and why any other was not stored."""

    stored_count: int = 0
    existing_count: int = 0
    error_counts: Counter[str] = field(default_factory=Counter)  # by message


async def store_results(
    client: DicomWebClient, datasets: Iterable[Dataset], existing_uids: Container[str]
) -> StoreOutcome:
    """Stores each new dataset. A refused one, such as a Segmentation, does not stop the others."""
    outcome = StoreOutcome()
    for dataset in datasets:
        if dataset.SOPInstanceUID in existing_uids:
            outcome.existing_count += 1
            continue
        try:
            await client.store_instance(dataset)
        except PacsError as error:
            outcome.error_counts[f"{dataset.SOPClassUID.name}: {error}"] += 1
        else:
            outcome.stored_count += 1
    return outcome
