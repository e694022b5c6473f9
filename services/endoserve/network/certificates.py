"""Reads the expiry and the issuer of PEM certificates."""

from datetime import datetime
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm


def get_leaf_expiry(chain_pem: bytes) -> datetime:
    """Returns the expiry of the first certificate. Raises ValueError if there is none."""
    return x509.load_pem_x509_certificates(chain_pem)[0].not_valid_after_utc


def find_latest_expiry(bundle_pem: bytes) -> datetime:
    """Returns the latest expiry in a CA bundle. Raises ValueError if there is no certificate."""
    return max(ca.not_valid_after_utc for ca in x509.load_pem_x509_certificates(bundle_pem))


@lru_cache(maxsize=1024)
def is_chain_anchored(chain_pem: bytes, bundle_pem: bytes) -> bool:
    """Returns whether signatures lead from the chain's first certificate to one in the bundle.

    This is not a full validation: it is for a chain that a TLS handshake has already validated,
    against an earlier bundle.
    """
    try:
        leaf, *others = x509.load_pem_x509_certificates(chain_pem)
        anchors = x509.load_pem_x509_certificates(bundle_pem)
        intermediates = set(filter(_is_ca, others))
    except ValueError:
        return False
    reached = [leaf]
    for certificate in reached:
        if certificate in anchors or any(_is_issuer(anchor, certificate) for anchor in anchors):
            return True
        issuers = {issuer for issuer in intermediates if _is_issuer(issuer, certificate)}
        intermediates -= issuers
        reached.extend(issuers)
    return False


def _is_ca(certificate: x509.Certificate) -> bool:
    try:
        return certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    except x509.ExtensionNotFound:
        return False


def _is_issuer(issuer: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm:
        return False
    return True
