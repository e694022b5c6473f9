"""Text forms of the API's enums and messages."""

import re
from functools import cache
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message


@cache  # the metrics call it several times for each frame
def format_enum_value(enum_type: Any, value: int) -> str:
    """Returns the lowercase name of `value`, unprefixed: QUALITY_WASHED_OUT is 'washed_out'."""
    prefix = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", enum_type.DESCRIPTOR.name).upper()
    return str(enum_type.Name(value)).removeprefix(f"{prefix}_").lower()


def format_json(message: Message) -> str:
    """Returns `message` as one line of JSON, with the proto's field names and default values."""
    return json_format.MessageToJson(
        message,
        indent=None,
        preserving_proto_field_name=True,
        always_print_fields_with_no_presence=True,
    )
