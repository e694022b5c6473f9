import json

import jsonschema
import pytest
from pydicom import Dataset

from endoserve.reports.fhir import build_fhir_bundle
from endoserve.v1 import findings_pb2 as pb
from tests.support.paths import REPOSITORY_ROOT
from tests.support.studies import build_polyp_fields, build_study


def test_bundles_match_the_r4_schema(exported, reviewed_example):
    paths = list(REPOSITORY_ROOT.glob(".tools/fhir/**/fhir.schema.json"))
    if not paths:
        pytest.skip("the FHIR R4 schema is not installed; .ci/run installs it")
    schema = json.loads(paths[0].read_text())
    assert schema["id"].endswith("/4.0")
    bundles = [*map(exported.read_fhir, exported.study_names), build_fhir_bundle(*reviewed_example)]
    for bundle in bundles:
        resources = [entry.pop("resource") for entry in bundle["entry"]]
        for resource in (bundle, *resources):
            resource_schema = {
                "definitions": schema["definitions"],
                "$ref": f"#/definitions/{resource['resourceType']}",
            }
            jsonschema.Draft6Validator(resource_schema).validate(resource)


def test_diagnostic_report_references_its_observations_and_device(exported):
    entries = exported.read_fhir("polyp")["entry"]
    resources = {entry["fullUrl"]: entry["resource"] for entry in entries}
    report = entries[0]["resource"]
    assert (report["resourceType"], report["status"]) == ("DiagnosticReport", "preliminary")
    assert report["subject"]["identifier"]["value"] == "SAMPLE-7731"
    polyp, bleeding = (resources[result["reference"]] for result in report["result"])
    assert polyp["code"]["coding"][0]["display"] == "Polyp of colon"
    assert bleeding["code"]["coding"][0]["display"] == "Bleeding"
    assert bleeding["note"][0]["text"] == "Bleeding episode 1. Models: detected."
    assert resources[polyp["device"]["reference"]]["resourceType"] == "Device"


def list_resources(study, review=None):
    return [entry["resource"] for entry in build_fhir_bundle(study, review)["entry"]]


def get_display(concept):
    return concept["coding"][0]["display"]


def get_quantities(observation):
    return {
        get_display(component["code"]): component["valueQuantity"]["value"]
        for component in observation["component"]
        if "valueQuantity" in component
    }


def test_prediction_is_a_probability_and_no_diagnosis():
    _, polyp, *_ = list_resources(build_study([build_polyp_fields(1, adenoma_probability=0.07)]))
    assert get_quantities(polyp)["Predicted probability of adenoma"] == 7
    assert "predicted non-adenoma, 93%" in polyp["note"][0]["text"]
    assert "Absent" not in json.dumps(polyp)


def test_report_and_observations_have_the_date_and_the_issuer():
    qualifiers = Dataset()
    qualifiers.UniversalEntityID, qualifiers.UniversalEntityIDType = "1.2.3", "ISO"
    study = build_study(
        [{}], IssuerOfPatientID="General", IssuerOfPatientIDQualifiersSequence=[qualifiers]
    )
    *resources, _device = list_resources(study)
    assert len(resources) == 3
    for resource in resources:
        assert resource["effectiveDateTime"] == "2026-01-02"
        assert resource["subject"]["identifier"] == {
            "system": "urn:oid:1.2.3",
            "value": "SAMPLE-7731",
            "assigner": {"display": "General"},
        }


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (pb.ANALYSIS_STATUS_NOT_REQUESTED, "not-asked"),
        (pb.ANALYSIS_STATUS_SKIPPED, "not-performed"),
        (pb.ANALYSIS_STATUS_FAILED, "error"),
        (pb.ANALYSIS_STATUS_UNREADABLE, "unknown"),
        (pb.ANALYSIS_STATUS_NOT_VALIDATED, "unsupported"),
    ],
)
def test_indeterminate_search_has_a_coded_absent_reason(status, reason):
    _, search, *_ = list_resources(build_study([{"status": status}]))
    assert search["dataAbsentReason"]["coding"][0]["code"] == reason
    assert "valueCodeableConcept" not in search


def test_review_sets_each_observation(reviewed_example):
    resources = list_resources(*reviewed_example)
    report, confirmed, rejected, brief, missed, _bleeding, interval, withdrawal, _ = resources
    assert report["effectiveDateTime"] == "2026-03-04"
    assert report["identifier"][1]["value"] == "ACC-42"
    presences = [get_display(item["valueCodeableConcept"]) for item in (confirmed, brief, missed)]
    assert presences == ["Present", "Suspected", "Present"]
    assert rejected["status"] == "cancelled" and "valueCodeableConcept" not in rejected
    assert "Predicted probability of adenoma" not in get_quantities(rejected)
    assert get_quantities(missed) == {"Diameter": 15} and "device" not in missed
    assert get_display(missed["bodySite"]) == "Sigmoid colon"
    assert interval["valueRange"]["low"]["value"] == 36
    assert "incomplete" in interval["note"][0]["text"]
    assert withdrawal["valueQuantity"]["value"] == 3
