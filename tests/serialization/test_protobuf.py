import json

from endoserve.serialization.protobuf import format_enum_value, format_json
from endoserve.v1 import findings_pb2


def test_enum_value_loses_type_prefix():
    assert format_enum_value(findings_pb2.Quality, findings_pb2.QUALITY_WASHED_OUT) == "washed_out"


def test_json_is_one_line_with_proto_names_and_defaults():
    text = format_json(findings_pb2.ModelRun(name="localizer"))
    assert "\n" not in text and json.loads(text)["latency_ms"] == 0
