"""Calls a running service over gRPC and HTTP, and parses the command line's output."""

import json
import re
import ssl
import urllib.error
import urllib.request

import grpc
import pytest
from google.protobuf import json_format
from prometheus_client.parser import text_string_to_metric_families

from endoserve.v1.findings_pb2 import Findings
from endoserve.v1.frame_analysis_pb2_grpc import FrameAnalysisStub
from endoserve_tools.processes import wait_until


def analyze_frame(server, request, credentials=None, timeout=60, **options):
    """Call AnalyzeFrame on a new channel, and return the findings."""
    with open_channel(server, credentials) as channel:
        return FrameAnalysisStub(channel).AnalyzeFrame(request, timeout, **options).findings


def open_channel(server, credentials=None):
    """Open a channel that shares no connection with other channels."""
    options = [("grpc.use_local_subchannel_pool", 1)]
    if credentials:
        return grpc.secure_channel(server.grpc_address, credentials, options)
    return grpc.insecure_channel(server.grpc_address, options)


def get_rpc_error(server, request, **options):
    """Assert that AnalyzeFrame fails, and return the status code's name and the details."""
    with pytest.raises(grpc.RpcError) as raised:
        analyze_frame(server, request, **options)
    return raised.value.code().name, raised.value.details()


def send_http_request(server, path, body=None, headers=None, context=None):
    """Send a GET, or a POST if `body` is given, and return the status and the response text."""
    request = urllib.request.Request(server.http_url + path, body, headers or {})
    try:
        with urllib.request.urlopen(request, context=context, timeout=60) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def read_metric(server, name, context=None, **labels):
    """Return the sum of the samples of metric `name` that have all of `labels`."""
    _, text = send_http_request(server, "/metrics", context=context)
    families = text_string_to_metric_families(text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    assert samples, name
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def read_last_audit_line(server):
    """Wait until the audit thread has written a line for every call, and return the last."""
    context = ssl._create_unverified_context()
    call_count = read_metric(server, "endoserve_calls_total", context=context)
    wait_until(lambda: server.log.count('"outcome"') >= call_count)
    return json.loads(re.findall(r'{"time".*"outcome".*', server.log)[-1])


def parse_printed_findings(completed_process):
    """Parse each line of a command's stdout as a Findings message."""
    return [json_format.Parse(line, Findings()) for line in completed_process.stdout.splitlines()]


def run_train_command(*args):
    """Run `endoserve-train` in this process, and assert that it succeeds."""
    from typer.testing import CliRunner

    from endoserve_train.cli import app

    result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
