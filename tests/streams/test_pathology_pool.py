from itertools import groupby

import numpy as np

from endoserve.streams.pathology_pool import SETTLED_SAMPLE_COUNT, PathologyPool
from endoserve.v1 import findings_pb2 as pb
from tests.support.fakes import build_scripted_pipeline, make_blob_map
from tests.support.streams import LEFT_XY, RIGHT_XY, build_moving_sources, run_stream

CARD = build_scripted_pipeline().cards["pathology"]


def pool_labels(probabilities):
    """Returns the sequence of distinct labels, for samples that are 1 s apart."""
    pool, labels = PathologyPool(), []
    for index, probability in enumerate(probabilities):
        pool.add_sample(probability, 1000 * index)
        labels.append(pool.update_pathology(CARD).label)
    return [label for label, _ in groupby(labels)]


def test_mean_that_oscillates_around_a_threshold_keeps_one_label():
    offsets = [0.1] + [-0.2, 0.2] * 20
    assert pool_labels(np.add(CARD.get_threshold("adenoma"), offsets)) == [
        pb.PATHOLOGY_LABEL_UNCERTAIN
    ]


def test_non_adenoma_is_withdrawn_as_soon_as_the_mean_fails_its_threshold():
    pool, threshold = PathologyPool(), CARD.get_threshold("non_adenoma")
    labels = set()
    for index, probability in enumerate([0.0] * 40 + [1.0] * 400):
        pool.add_sample(probability, 1000 * index)
        pathology = pool.update_pathology(CARD)
        labels.add(pathology.label)
        if pathology.label == pb.PATHOLOGY_LABEL_NON_ADENOMA:
            assert pathology.adenoma_probability < threshold
    assert {pb.PATHOLOGY_LABEL_NON_ADENOMA, pb.PATHOLOGY_LABEL_ADENOMA} <= labels


async def test_settled_track_is_rarely_classified_and_keeps_its_pathology():
    pipeline = build_scripted_pipeline(localizer=make_blob_map(LEFT_XY), pathology=0.99)
    output = await run_stream(pipeline, build_moving_sources(60, 10))
    assert SETTLED_SAMPLE_COUNT < pipeline.backend.started_roles.count("pathology") < 25
    labels = {findings.polyps[0].pathology.label for findings in output.findings[7:]}
    assert labels == {pb.PATHOLOGY_LABEL_ADENOMA}


async def test_new_polyp_beside_a_settled_one_is_classified():
    maps = iter([make_blob_map(LEFT_XY)] * 15 + [make_blob_map(LEFT_XY, RIGHT_XY)] * 5)
    pipeline = build_scripted_pipeline(localizer=maps.__next__, pathology=0.99)
    output = await run_stream(pipeline, build_moving_sources(20))
    assert [sighting.HasField("pathology") for sighting in output.summary.polyps] == [True, True]
