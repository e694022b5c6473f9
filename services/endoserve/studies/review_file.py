"""Reads a review that was saved as JSON."""

import json
from pathlib import Path

from google.protobuf import json_format

from endoserve.errors import BadInputError
from endoserve.serialization.validation import prefix_input_errors
from endoserve.studies.inputs import format_cause
from endoserve.studies.review import parse_review_date
from endoserve.v1.review_pb2 import Review


def parse_review(content: bytes) -> Review:
    """Parses a review's protobuf JSON. An unknown or repeated key raises BadInputError."""
    try:
        text = content.decode(json.detect_encoding(content))
        if not text.lstrip().startswith("{"):  # the parser would accept an empty array or string
            raise BadInputError("a review must be a JSON object")
        review = json_format.Parse(text, Review())
    except (UnicodeDecodeError, json_format.ParseError) as error:
        raise BadInputError(f"not a valid review: {' '.join(str(error).split())}") from None
    parse_review_date(review)
    return review


def read_review(path: Path) -> Review:
    """Reads a review file. Raises BadInputError, with `path`, if it is missing or invalid."""
    with prefix_input_errors(path):
        try:
            return parse_review(path.read_bytes())
        except OSError as error:
            raise BadInputError(format_cause(error)) from None
