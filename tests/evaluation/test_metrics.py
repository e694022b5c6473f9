import pytest

from endoserve.datasets.manifest import read_manifest
from endoserve.evaluation.metrics import compute_set_metrics
from endoserve.evaluation.scoring import FrameScore, PathologyPrediction
from endoserve.v1 import findings_pb2 as pb
from tests.support.scores import build_score


def test_polyp_metrics_match_known_counts():
    figures = compute_set_metrics([build_score(tp=274, fp=31, fn=26, polyp_frames=300)]).figures
    values = [figures[name].value for name in ("precision", "recall", "f1", "f2")]
    assert values == pytest.approx([274 / 305, 274 / 300, 548 / 605, 1370 / 1505])


def test_detection_metrics_match_detector_paper():
    """Its Table II for CVC-ColonDB, and then with clean frames added."""
    polyp_frames = build_score(polyp_frames=300, polyp_flagged=292)
    figures = compute_set_metrics([polyp_frames]).figures
    names = "accuracy", "precision", "recall", "f1", "f2"
    values = [figures[f"detection_{name}"].value for name in names]
    assert values == pytest.approx([0.973, 1, 0.973, 0.986, 0.979], abs=5e-4)

    clean_frames = build_score(image="y", clean=100, clean_flagged=8)
    figures = compute_set_metrics([polyp_frames, clean_frames]).figures
    assert figures["detection_accuracy"].value == 384 / 400
    assert figures["detection_precision"].value == 292 / 300


def test_pathology_is_reported_by_light_source_and_size(tmp_path):
    lines = ["image,label,split,Light source,Size (mm)"]
    lines += ["a,neoplastic,test,NBI,5", 'b,neoplastic,test,WL,"5,5 mm"', "c,neoplastic,test,nbi,"]
    (tmp_path / "m.csv").write_text("\n".join(lines))
    pathologies = [
        pb.Pathology(label=pb.PATHOLOGY_LABEL_UNCERTAIN, adenoma_probability=probability)
        for probability in (0.9, 0.2, 0.4)
    ]
    scores = [
        FrameScore(row, {}, [PathologyPrediction(True, False, pathology)])
        for row, pathology in zip(read_manifest(tmp_path / "m.csv"), pathologies, strict=True)
    ]
    accuracies = {
        name.removeprefix("pathology_accuracy"): estimate.value
        for name, estimate in compute_set_metrics(scores).figures.items()
        if "accuracy" in name
    }
    assert accuracies == pytest.approx(
        {"": 1 / 3, "_light_nbi": 0.5, "_light_wl": 0, "_to_5_mm": 1, "_6_to_9_mm": 0}
    )


def test_bootstrap_resamples_groups_or_reports_too_few():
    def measure_interval(group_count):
        metrics = compute_set_metrics(
            [
                build_score(f"g{index % group_count}", str(index), clean=1, clean_flagged=index % 2)
                for index in range(400)
            ]
        )
        estimate = metrics.figures["clean_frames_flagged"]
        return metrics.resampled, estimate.high - estimate.low

    (group_unit, group_width), (frame_unit, frame_width) = measure_interval(10), measure_interval(8)
    assert group_unit == "10 groups" and frame_unit.startswith("frames (under 10 groups")
    assert group_width > 4 * frame_width
