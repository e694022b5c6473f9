import pytest

from endoserve.errors import ConfigurationError
from endoserve.network.addresses import format_address, is_domain_name, parse_addresses


def test_parse_and_format_round_trip():
    parsed = parse_addresses("triton:8001, [::1]:8002")
    assert parsed == [("triton", 8001), ("::1", 8002)]
    assert [format_address(*address) for address in parsed] == ["triton:8001", "[::1]:8002"]


@pytest.mark.parametrize("address", ["", "triton", ":1", "a:b", "a:65536", "http://triton:8001"])
def test_invalid_address_is_rejected(address):
    with pytest.raises(ConfigurationError, match=f"HOST:PORT.*got '{address}'"):
        parse_addresses(address)


def test_ip_addresses_and_single_labels_are_not_domain_names():
    hosts = ["example.org", "127.0.0.1", "::1", "localhost"]
    assert list(filter(is_domain_name, hosts)) == ["example.org"]
