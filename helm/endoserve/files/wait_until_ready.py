"""Polls the readiness URL in argv[1] until it returns 200. The pod's deadline bounds the wait."""

import ssl
import sys
import time
import urllib.request

# The probe sends no credential. The test that follows verifies the certificate.
context = ssl.create_default_context()
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
while True:
    try:
        urllib.request.urlopen(sys.argv[1], timeout=5, context=context)
        break
    except OSError as error:
        print(f"waiting for {sys.argv[1]}: {error}", flush=True)
        time.sleep(1)
