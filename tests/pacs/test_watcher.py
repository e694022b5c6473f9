"""Orthanc as the gateway for a modality that can only C-STORE."""

import json
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from pydicom import uid

from endoserve.errors import ConfigurationError, ModelError
from endoserve.pacs import watcher as watcher_module
from endoserve.pacs.dicomweb import InstanceReference
from endoserve.pacs.watcher import PacsWatcher
from endoserve.settings import PacsWatchSettings
from endoserve_tools.processes import find_free_port, run_process, wait_until
from tests.support.calls import send_http_request
from tests.support.samples import STUDY_UID, build_dicom, encode_dicom


def test_study_sent_by_storescu_gets_its_report(find_program, tmp_path):
    http_port, dicom_port = find_free_port(), find_free_port()
    config = {
        "HttpPort": http_port,
        "DicomPort": dicom_port,
        "RemoteAccessAllowed": False,
        "StorageDirectory": str(tmp_path / "storage"),
        "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
    }
    (tmp_path / "orthanc.json").write_text(json.dumps(config))
    (tmp_path / "image.dcm").write_bytes(encode_dicom(build_dicom()))
    url = f"http://127.0.0.1:{http_port}"
    command = [sys.executable, "-m", "endoserve", "pacs", "watch", f"--pacs-url={url}/dicom-web"]
    command += ["--stable-s=0.2", "--poll-s=0.2", "--match=ModalitiesInStudy=ES"]
    store_command = [find_program("storescu"), "127.0.0.1", str(dicom_port), "image.dcm"]
    with (
        run_process([find_program("Orthanc"), tmp_path / "orthanc.json"]) as orthanc,
        run_process(command, cwd=tmp_path) as watcher,
    ):
        orthanc.wait_for_log("Orthanc has started")
        orthanc.http_url = url
        subprocess.run(store_command, check=True, cwd=tmp_path)
        watcher.wait_for_log("stored 2 results")
        wait_until(lambda: STUDY_UID in (tmp_path / "pacs-watch.json").read_text())
        all_series = json.loads(send_http_request(orthanc, "/series?expand")[1])
        watcher.process.send_signal(signal.SIGTERM)
        assert watcher.process.wait() == 0
        assert watcher.log.count("analyzing study") == 1 and "1 polyp" in watcher.log
    modalities = [series["MainDicomTags"]["Modality"] for series in all_series]
    assert sorted(modalities) == ["ES", "SEG", "SR"]
    assert len({series["ParentStudy"] for series in all_series}) == 1


class FakePacs:
    """Lists instances, and stores a report in each study that is processed."""

    def __init__(self):
        self.studies, self.processed_uids, self.failing_uids, self.time_s = {}, [], set(), 0

    def add_instance(self, study_uid, sop_class=uid.VLEndoscopicImageStorage):
        instances = self.studies.setdefault(study_uid, [])
        instances.append(InstanceReference("1.1", f"1.{len(instances)}", sop_class))

    async def list_studies(self, search_keys):
        return {study_uid: len(instances) for study_uid, instances in self.studies.items()}

    async def list_instances(self, study_uid):
        return self.studies[study_uid]

    async def process_study(self, study_uid):
        if study_uid in self.failing_uids:
            raise ModelError("the server is unavailable")
        self.processed_uids.append(study_uid)
        self.add_instance(study_uid, uid.Comprehensive3DSRStorage)
        self.add_instance(study_uid, uid.SegmentationStorage)
        return True


async def test_each_set_of_images_is_processed_once_when_it_is_stable(tmp_path, monkeypatch):
    pacs, settings = FakePacs(), PacsWatchSettings(state_file=tmp_path / "state.json")
    monkeypatch.setattr(watcher_module, "time", SimpleNamespace(monotonic=lambda: pacs.time_s))
    watcher = PacsWatcher(pacs, settings, pacs.process_study)

    async def poll_after(*delays_s):
        pacs.processed_uids = []
        for delay_s in delays_s:
            pacs.time_s += delay_s
            await watcher.poll_studies()
        return pacs.processed_uids

    pacs.add_instance("2.1")
    pacs.add_instance("2.2")
    pacs.add_instance("2.3", uid.CTImageStorage)
    pacs.failing_uids = {"2.1"}
    assert await poll_after(0, 40) == []
    pacs.add_instance("2.2")
    assert await poll_after(10, 40) == []
    assert await poll_after(40, 100, 100) == ["2.2"]
    pacs.failing_uids = set()
    assert await poll_after(1000, 100, 100) == ["2.1"]
    watcher = PacsWatcher(pacs, settings, pacs.process_study)
    pacs.add_instance("2.2")
    assert await poll_after(0, 100, 100, 100) == ["2.2"]


def test_another_file_is_not_replaced_by_the_state(tmp_path):
    (path := tmp_path / "notes.txt").write_text("notes")
    with pytest.raises(ConfigurationError, match="not a state file"):
        PacsWatcher(None, PacsWatchSettings(state_file=path), None)
    assert path.read_text() == "notes"
