"""Reads Kubernetes volume definitions."""


def list_secret_items(volume):
    """Returns a (Secret name, item) pair for each key of a `secret` or `projected` volume."""
    if secret := volume.get("secret"):
        return [(secret["secretName"], item) for item in secret["items"]]
    secrets = [source["secret"] for source in volume.get("projected", {}).get("sources", ())]
    return [(secret["name"], item) for secret in secrets for item in secret["items"]]
