import ssl
from contextlib import suppress

import pytest
import trustme

from endoserve.errors import ConfigurationError
from endoserve.network.client_tls import ClientTls
from endoserve.network.server_tls import ServerTls


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    return authority


def write_certificate(certificate, directory):
    certificate.cert_chain_pems[0].write_to_path(directory / "cert")
    certificate.private_key_pem.write_to_path(directory / "key")


def fetch_server_names(server_context, client_context):
    """Runs a handshake in memory, and returns the DNS names in the server's certificate."""
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_context.wrap_bio(to_client, to_server, server_hostname="localhost")
    server = server_context.wrap_bio(to_server, to_client, server_side=True)
    for peer in (client, server, client, server):
        with suppress(ssl.SSLWantReadError):
            peer.do_handshake()
    return {name for _, name in client.getpeercert()["subjectAltName"]}


def test_rotation_takes_effect_once_key_and_certificate_match(authority, tmp_path):
    write_certificate(authority.issue_cert("localhost", "old.invalid"), tmp_path)
    server_context = ServerTls(tmp_path / "cert", tmp_path / "key", None).create_ssl_context()
    client_context = ClientTls(tmp_path / "ca").create_ssl_context()
    new_certificate = authority.issue_cert("localhost", "new.invalid")

    new_certificate.private_key_pem.write_to_path(tmp_path / "key")
    assert "old.invalid" in fetch_server_names(server_context, client_context)
    write_certificate(new_certificate, tmp_path)
    assert "new.invalid" in fetch_server_names(server_context, client_context)


def test_mismatched_key_is_rejected_at_startup(authority, tmp_path):
    write_certificate(authority.issue_cert("localhost"), tmp_path)
    authority.issue_cert("localhost").private_key_pem.write_to_path(tmp_path / "key")
    with pytest.raises(ConfigurationError, match="cannot load the TLS files"):
        ServerTls(tmp_path / "cert", tmp_path / "key", None)
    with pytest.raises(ConfigurationError, match="cannot load the TLS files"):
        ClientTls(None, tmp_path / "cert", tmp_path / "key")


def test_client_certificate_requires_key(tmp_path):
    with pytest.raises(ConfigurationError, match="must be set together"):
        ClientTls(cert=tmp_path / "cert")
