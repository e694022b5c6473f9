"""The metric of when each certificate and token expires."""

from collections.abc import Iterator
from contextlib import suppress

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from endoserve.network.certificates import find_latest_expiry, get_leaf_expiry
from endoserve.network.server_tls import ServerTls
from endoserve.orchestrator.tokens import TokenStore
from endoserve.settings import PipelineSettings


class CredentialExpiryCollector(Collector):
    """Reports the credentials that are in use, which a failed rotation leaves unchanged."""

    def __init__(
        self, tls: ServerTls | None, tokens: TokenStore | None, settings: PipelineSettings
    ) -> None:
        self._tls, self._tokens = tls, tokens
        # The backend loads these files at start-up, so replacing them does not extend them.
        self._backend_cert, self._backend_ca = (
            path.read_bytes() if path else b""
            for path in (settings.backend_cert, settings.backend_ca)
        )

    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily(
            "endoserve_credential_expiry_timestamp_seconds",
            "Unix time at which a certificate or token expires.",
            labels=["kind", "name"],
        )
        for kind, pem, get_expiry in (
            ("tls_cert", self._tls.certificate_pem if self._tls else b"", get_leaf_expiry),
            ("tls_client_ca", self._tls.client_ca_pem if self._tls else b"", find_latest_expiry),
            ("backend_cert", self._backend_cert, get_leaf_expiry),
            ("backend_ca", self._backend_ca, find_latest_expiry),
        ):
            with suppress(ValueError):  # not configured
                family.add_metric([kind, ""], get_expiry(pem).timestamp())
        for name, expiry in (self._tokens.get_expiries() if self._tokens else {}).items():
            family.add_metric(["token", name], expiry.timestamp())
        yield family
