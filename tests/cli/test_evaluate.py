import json

import numpy as np

from endoserve.frames.synthetic import POLYP_XY
from tests.support.manifests import FRAME_SIZE, write_manifest


def test_local_and_remote_pipelines_give_same_metrics(run_cli, service, tmp_path):
    manifest = write_manifest(tmp_path)
    local = json.loads(run_cli("evaluate", manifest, "--json").stdout)
    assert local["polyps"]["figures"]["f1"]["value"] == 1
    assert local["polyps"]["figures"]["dice"]["value"] > 0.8
    assert local["blood"]["figures"]["bleeding_frame_mcc"]["value"] == 1
    assert local["blood"]["figures"]["bleeding_pixel_mcc"]["value"] > 0.7
    assert "clean_frames_flagged" not in local["blood"]["figures"]
    remote = run_cli("evaluate", manifest, "--json", "--server", service.grpc_address)
    assert json.loads(remote.stdout) == local


def test_table_shows_only_selected_set(call_cli, tmp_path):
    output = call_cli("evaluate", write_manifest(tmp_path), "--set", "polyps").out
    assert "pathology_auc" in output and "blood" not in output


def test_missing_frame_stops_evaluation(call_cli, tmp_path):
    manifest = write_manifest(tmp_path)
    (tmp_path / "test-0-neoplastic.png").unlink()
    assert "test-0-neoplastic.png" in call_cli("evaluate", manifest, expected_status=1).err


def test_several_files_are_scored_by_what_their_labels_allow(call_cli, tmp_path):
    write_manifest(tmp_path, (("test", 1),))
    x, y = np.array(POLYP_XY) * FRAME_SIZE
    box = ",".join(str(value) for value in (x - 39, y - 39, x + 39, y + 39))
    (tmp_path / "boxes.csv").write_text(
        "set,image,label,split,x_min,y_min,x_max,y_max\n"
        f"boxes,test-0-neoplastic.png,polyp,test,{box}\n"
        "boxes,test-0-neoplastic.png,polyp,test,20,250,60,290\n"
    )
    (tmp_path / "frames.csv").write_text(
        "set,image,split,polyp,blood\n"
        "positive,test-0-neoplastic.png,test,present,unknown\n"
        "positive,test-0-none.png,test,present,unknown\n"
        "clean,test-0-neoplastic.png,test,none,none\n"
        "clean,test-0-none.png,test,none,none\n"
        "blood,test-0-bleeding-capsule.png,test,unknown,present\n"
        "unlabeled,test-0-none.png,test,unknown,unknown\n"
    )

    def evaluate_files(*arguments):
        output = call_cli("evaluate", "--json", *arguments)
        figures = {name: result["figures"] for name, result in json.loads(output.out).items()}
        return output.err, {
            set_name: {name: estimate["value"] for name, estimate in estimates.items()}
            for set_name, estimates in figures.items()
        }

    stderr, values = evaluate_files(tmp_path / "boxes.csv", tmp_path / "frames.csv")
    assert (values["boxes"]["recall"], values["boxes"]["precision"]) == (0.5, 1)
    assert "dice" not in values["boxes"]
    assert values["positive"]["detection_recall"] == 0.5
    assert all(name.startswith("detection_") for name in values["positive"])
    assert values["clean"] == {"clean_frames_flagged": 0.5, "clean_frames_called_bleeding": 0}
    assert values["blood"] == {"bleeding_frame_recall": 1}
    assert "unlabeled" in stderr and "unlabeled" not in values
    assert evaluate_files(tmp_path / "frames.csv", "--set=clean")[1] == {"clean": values["clean"]}


def test_finding_without_mask_is_rejected_unless_allowed(call_cli, tmp_path):
    manifest = write_manifest(tmp_path)
    manifest.write_text(manifest.read_text().replace("test-0-neoplastic.mask.png", ""))
    assert "line 2" in call_cli("evaluate", manifest, expected_status=1).err
    output = call_cli("evaluate", manifest, "--allow-missing-masks", "--json").out
    assert json.loads(output)["polyps"]["frames"] == 6
