import pytest

from endoserve.serialization.cells import normalize_keyword


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Size (mm)", "size_mm"), (" size_mm", "size_mm"), ("Ade\u0301nome", "ad\u00e9nome")],
)
def test_keyword_is_snake_case_in_composed_unicode(text, expected):
    assert normalize_keyword(text) == expected
