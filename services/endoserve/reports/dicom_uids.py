"""Derives DICOM UIDs from content, so that a rerun repeats them and any change replaces them."""

import hashlib

from pydicom import Dataset
from pydicom.datadict import tag_for_keyword
from pydicom.uid import UID

from endoserve.reports.concepts import derive_uuid

PLACEHOLDER_UID = "2.25.0"
# When an object was built is no part of its content.
_TIMESTAMP_KEYWORDS = (
    "ContentDate ContentTime InstanceCreationDate InstanceCreationTime SeriesDate SeriesTime "
    "ContributionDateTime"
)
_TIMESTAMP_TAGS = frozenset(map(tag_for_keyword, _TIMESTAMP_KEYWORDS.split()))


def derive_uid(*parts: object) -> UID:
    """Returns a UID that depends only on `parts`, which must be serializable as JSON."""
    return UID(f"2.25.{derive_uuid(*parts).int}")


def assign_content_uids(dataset: Dataset) -> None:
    """Derives the instance's UID, and a placeholder series' UID, from all other attributes."""
    digest, dimension_elements = hashlib.sha256(), []
    for element in dataset.iterall():
        if element.keyword == "DimensionOrganizationUID":  # highdicom generates a random one
            dimension_elements.append(element)
        elif element.tag not in _TIMESTAMP_TAGS:
            value = len(element.value) if element.VR == "SQ" else element.value
            content = value if isinstance(value, bytes) else repr(value).encode()
            digest.update(b"%d %d " % (element.tag, len(content)) + content)
    content_id = digest.hexdigest()
    dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = derive_uid(content_id)
    if dataset.SeriesInstanceUID == PLACEHOLDER_UID:
        dataset.SeriesInstanceUID = derive_uid(content_id, "series")
    for element in dimension_elements:
        element.value = derive_uid(content_id, "dimensions")
