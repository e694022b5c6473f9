import json
import re
import subprocess
from urllib.parse import urlencode

import pytest
import yaml

from endoserve_tools.processes import find_free_port, run_process, wait_until
from tests.support.calls import analyze_frame, send_http_request
from tests.support.paths import CHART_DIRECTORY, REPOSITORY_ROOT
from tests.support.samples import build_request

RULES_PATH = CHART_DIRECTORY / "files/rules.yaml"
TARGETS_PATH = REPOSITORY_ROOT / "deploy/prometheus/targets.yaml"
LIVE_GROUP, DRIFT_GROUP = yaml.safe_load(RULES_PATH.read_text())["groups"]
REJECTED_CALLS = 'calls_total{method="AnalyzeFrame",code="RESOURCE_EXHAUSTED"}'
INTERNAL_ERRORS = 'calls_total{method="AnalyzeFrame",code="INTERNAL"}'
TOKEN_EXPIRY = 'credential_expiry_timestamp_seconds{kind="token",name="room"}'
# Each counter's increase per 10 s, for one room that meets its targets.
HEALTHY = {
    'frames_total{quality="ok"}': 250,
    'frames_total{quality="dark"}': 50,
    "frames_dropped_total{}": 0,
    "frames_undecodable_total{}": 0,
    "audit_lines_lost{}": 0,
    REJECTED_CALLS: 0,
    INTERNAL_ERRORS: 0,
    'frame_seconds_bucket{le="0.025"}': 300,
    'frame_seconds_bucket{le="0.1"}': 300,
    'frame_seconds_bucket{le="+Inf"}': 300,
    'model_seconds_count{role="pathology"}': 300,
    'model_seconds_sum{role="pathology"}': 1,
    'model_failures_total{model="m"}': 0,
}
# Constant series. promtool's clock starts at 0.
HEALTHY_GAUGES = {"ready{}": 1, TOKEN_EXPIRY: 15 * 86400}
# The changes from the healthy series, and the alerts that they fire, with their labels.
LIVE_CASES = {
    "healthy": ({}, {}),
    "idle": (dict.fromkeys(HEALTHY, 0), {}),
    "down": (dict.fromkeys([*HEALTHY, "ready{}"], 0), {"EndoserveDown": {}}),
    "dropping": ({"frames_dropped_total{}": 30}, {"EndoserveFramesLost": {}}),
    "rejecting": ({REJECTED_CALLS: 30}, {"EndoserveFramesLost": {}}),
    "crashing": ({INTERNAL_ERRORS: 1}, {"EndoserveInternalErrors": {}}),
    "slow": ({'frame_seconds_bucket{le="0.025"}': 200}, {"EndoserveSlow": {}}),
    "slow role": (
        {'model_seconds_sum{role="pathology"}': 6},
        {"EndoserveRoleUnderFloor": {"role": "pathology"}},
    ),
    "failing": ({'model_failures_total{model="m"}': 1}, {"EndoserveModelFailing": {"model": "m"}}),
    "unreadable": ({'frames_total{quality="dark"}': 300}, {"EndoserveFramesUnreadable": {}}),
    "undecodable": ({"frames_undecodable_total{}": 10}, {"EndoserveFramesUndecodable": {}}),
    "audit": ({"audit_lines_lost{}": 1}, {"EndoserveAuditLinesLost": {}}),
    "expiring": (
        {TOKEN_EXPIRY: 13 * 86400},
        {"EndoserveCredentialExpiring": {"kind": "token", "name": "room"}},
    ),
}
# The role, and its hourly frames, findings and mean score after a week of 20,000, 2,000 and 0.8.
DRIFT_CASES = {
    "steady": (("localizer", 20_000, 1500, 0.7), None),
    "idle": (("localizer", 0, 0, 0), None),
    "one procedure without polyps": (("localizer", 2000, 0, 0), None),
    "no bleeding": (("bleeding", 20_000, 0, 0), None),
    "stopped": (("localizer", 20_000, 0, 0), "EndoserveFindingsStopped"),
    "fewer findings": (("detector", 20_000, 500, 0.8), "EndoserveFindingsDrift"),
    "more findings": (("localizer", 20_000, 8000, 0.8), "EndoserveFindingsDrift"),
    "lower scores": (("pathology", 20_000, 2000, 0.5), "EndoserveScoresDrift"),
}


def get_job_label(alert):
    # absent() of a comparison has no labels.
    return {} if alert == "EndoserveDown" else {"job": "endoserve"}


@pytest.fixture
def assert_alerts(find_program, tmp_path):
    def run_promtool(group, series, interval, eval_time, expected_labels):
        """Asserts that, of the group's alerts, exactly those in `expected_labels` fire."""
        alerts = {rule["alert"]: rule for rule in group["rules"] if "alert" in rule}
        assert set(expected_labels) <= set(alerts)
        expected_alerts = {
            name: [
                {
                    "exp_labels": alerts[name]["labels"] | get_job_label(name) | labels,
                    "exp_annotations": alerts[name]["annotations"],
                }
            ]
            for name, labels in expected_labels.items()
        }
        test = {
            "interval": interval,
            "input_series": [
                {"series": "endoserve_" + name.replace("{", '{job="endoserve",'), "values": values}
                for name, values in series.items()
            ],
            "alert_rule_test": [
                {"eval_time": eval_time, "alertname": name, "exp_alerts": expected_alerts.get(name)}
                for name in alerts
            ],
        }
        (tmp_path / "rules.yaml").write_text(
            yaml.dump({"groups": [group | {"interval": interval}]})
        )
        rule_files = [str(TARGETS_PATH), "rules.yaml"]
        suite = {"rule_files": rule_files, "evaluation_interval": interval, "tests": [test]}
        (tmp_path / "test.yaml").write_text(yaml.dump(suite))
        command = [find_program("promtool"), "test", "rules", tmp_path / "test.yaml"]
        completed = subprocess.run(command, capture_output=True, text=True)
        assert completed.returncode == 0, completed.stdout + completed.stderr

    return run_promtool


@pytest.mark.parametrize("case", LIVE_CASES)
def test_each_fault_fires_only_its_alert(assert_alerts, case):
    changes, expected_labels = LIVE_CASES[case]
    series = {
        name: f"{value}+0x70" if name in HEALTHY_GAUGES else f"0+{value}x70"
        for name, value in (HEALTHY | HEALTHY_GAUGES | changes).items()
    }
    assert_alerts(LIVE_GROUP, series, "10s", "10m", expected_labels)


@pytest.mark.parametrize("case", DRIFT_CASES)
def test_each_drift_fires_only_its_alert(assert_alerts, case):
    (role, frame_count, finding_count, mean_score), alert = DRIFT_CASES[case]
    hourly_increases = {
        'model_runs_total{status="analysed",': (20_000, frame_count),
        "model_findings_total{": (2000, finding_count),
        "model_score_count{": (2000, finding_count),
        "model_score_sum{": (2000 * 0.8, finding_count * mean_score),
    }
    series = {
        f'{name}role="{role}"}}': f"0+{before}x167 {168 * before}+{after}x27"
        for name, (before, after) in hourly_increases.items()
    }
    assert_alerts(DRIFT_GROUP, series, "1h", "194h", {alert: {"role": role}} if alert else {})


@pytest.fixture
def chart_rules(render_chart):
    objects = render_chart("--api-versions=monitoring.coreos.com/v1/PrometheusRule")
    return objects["PrometheusRule", "endoserve"]["spec"]


def test_compose_targets_match_chart_and_alerts_have_runbooks(chart_rules):
    as_compose = json.loads(
        json.dumps(chart_rules["groups"][0]).replace("default/endoserve", "endoserve")
    )
    assert [as_compose] == yaml.safe_load(TARGETS_PATH.read_text())["groups"]
    rules = LIVE_GROUP["rules"] + DRIFT_GROUP["rules"]
    assert all(rule["annotations"]["runbook"] for rule in rules if "alert" in rule)


def test_rules_use_only_metrics_that_service_exports(service):
    used = set(re.findall(r"\bendoserve_\w+", RULES_PATH.read_text()))
    declared = re.findall(r"# TYPE (\w+)", send_http_request(service, "/metrics")[1])
    assert {re.sub("_(bucket|count|sum)$", "", name) for name in used} <= set(declared)


def test_every_dashboard_query_has_data_from_real_scrape(
    find_program, service, chart_rules, tmp_path
):
    (tmp_path / "rules.yaml").write_text(yaml.dump(chart_rules))
    target = service.http_url.removeprefix("http://")
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [
            {"job_name": "default/endoserve", "static_configs": [{"targets": [target]}]}
        ],
    }
    (tmp_path / "config.yaml").write_text(yaml.dump(config))
    panels = json.loads((CHART_DIRECTORY / "files/dashboard.json").read_text())["panels"]
    queries_without_data = {
        query["expr"].replace("$job", "default/endoserve")
        for panel in panels
        for query in panel["targets"]
    }
    address = f"127.0.0.1:{find_free_port()}"
    options = f"--config.file={tmp_path}/config.yaml --storage.tsdb.path={tmp_path} "
    options += f"--web.listen-address={address}"
    with run_process([find_program("prometheus"), *options.split()]) as prometheus:
        prometheus.wait_for_log("ready to receive")
        prometheus.http_url = f"http://{address}"

        def have_all_queries_data():
            analyze_frame(service, build_request())
            for query in list(queries_without_data):
                response = json.loads(
                    send_http_request(prometheus, "/api/v1/query?" + urlencode({"query": query}))[1]
                )
                if any(series["value"][1] != "NaN" for series in response["data"]["result"]):
                    queries_without_data.remove(query)
            return not queries_without_data

        assert wait_until(have_all_queries_data)
