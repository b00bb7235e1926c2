"""Run as another user: tries the ports of a test's own cluster, and prints what each gave away.

It stands alone, on the standard library. Usage: intruder.py HOST:PORT...
"""

import contextlib
import json
import socket
import ssl
import sys


def answer(place, wrap, request):
    """Dask's servers speak first, to whoever they admit."""
    with contextlib.suppress(OSError), socket.create_connection(place, timeout=2) as plain:
        with wrap(plain) as stream:
            stream.sendall(request)
            return stream.recv(200)
    return b""


def attempts(place):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    yield answer(place, context.wrap_socket, b"")
    plain = answer(place, lambda stream: stream, b"GET /health HTTP/1.0\r\n\r\n")
    # A refusal, in TLS's words or in HTTP's, gives nothing away.
    yield b"" if plain.startswith((b"\x15\x03", b"HTTP/1.1 403")) else plain


places = [word.replace("*", "0.0.0.0").rpartition(":") for word in sys.argv[1:]]
given = [b"".join(attempts((host.strip("[]"), int(port)))) for host, _, port in places]
print(json.dumps([each.decode("latin-1") for each in given]))
