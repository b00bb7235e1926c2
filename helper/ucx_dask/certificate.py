"""Makes a self-signed P-256 certificate and its private key, with the standard library alone.

Python's `ssl` cannot make one. The `openssl` command may be absent, or may need a configuration
file that Spack's build of it lacks, and the `cryptography` package would bring Rust.
OpenSSL checks the result when it loads it, and does all the cryptography of a connection.
"""

import base64
import hashlib
import secrets
from typing import Tuple

Point = Tuple[int, int]

# The curve P-256 (SEC 2, section 2.4.2), which is y² = x³ - 3x + b modulo PRIME.
PRIME = 2**256 - 2**224 + 2**192 + 2**96 - 1
ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
GENERATOR = (
    0x6B17D1F2E12C4247F8BCE6E563A440F277037D812DEB33A0F4A13945D898C296,
    0x4FE342E2FE1A7F9B8EE7EB4A7C0F9E162BCE33576B315ECECBB6406837BF51F5,
)

# DER's tags.
INTEGER, BITS, OCTETS, TEXT, UTC_TIME, LONG_TIME, SEQUENCE, SET = 2, 3, 4, 12, 23, 24, 48, 49
VERSION, EXTENSIONS = 0xA0, 0xA3
# Whole DER values.
TRUE = bytes.fromhex("0101ff")
EC_PUBLIC_KEY_ON_P256 = bytes.fromhex("301306072a8648ce3d020106082a8648ce3d030107")
ECDSA_WITH_SHA256 = bytes.fromhex("300a06082a8648ce3d040302")
COMMON_NAME = bytes.fromhex("0603550403")
BASIC_CONSTRAINTS = bytes.fromhex("0603551d13")


def _add(first: Point, second: Point) -> Point:
    (x1, y1), (x2, y2) = first, second
    rise, run = (3 * x1 * x1 - 3, 2 * y1) if first == second else (y2 - y1, x2 - x1)
    slope = rise * pow(run, -1, PRIME)
    x = (slope * slope - x1 - x2) % PRIME
    return x, (slope * (x1 - x) - y1) % PRIME


def _key_pair() -> Tuple[int, Point]:
    secret, point = 1 + secrets.randbelow(ORDER - 1), GENERATOR
    for bit in f"{secret:b}"[1:]:
        point = _add(point, point)
        if bit == "1":
            point = _add(point, GENERATOR)
    return secret, point


def _der(tag: int, *parts: bytes) -> bytes:
    content = b"".join(parts)
    length = len(content).to_bytes(1 if len(content) < 256 else 2, "big")
    long_form = [0x80 + len(length)] if len(content) >= 128 else []
    return bytes([tag, *long_form]) + length + content


def _integer(number: int) -> bytes:
    return _der(INTEGER, number.to_bytes(number.bit_length() // 8 + 1, "big"))


def _signature(message: bytes, secret: int) -> bytes:
    nonce, (x, _) = _key_pair()
    digest, r = int.from_bytes(hashlib.sha256(message).digest(), "big"), x % ORDER
    s = pow(nonce, -1, ORDER) * (digest + r * secret) % ORDER
    return _der(BITS, b"\0", _der(SEQUENCE, _integer(r), _integer(s)))


def _pem(label: bytes, der: bytes) -> bytes:
    text = base64.b64encode(der)
    lines = [text[start : start + 64] for start in range(0, len(text), 64)]
    return b"\n".join([b"-----BEGIN %b-----" % label, *lines, b"-----END %b-----\n" % label])


def generate() -> bytes:
    """Returns a new key and its certificate as PEM. The certificate is its own authority."""
    secret, (x, y) = _key_pair()
    name = _der(SEQUENCE, _der(SET, _der(SEQUENCE, COMMON_NAME, _der(TEXT, b"ucx-dask"))))
    # RFC 5280 gives this last date to a certificate that never expires.
    always = _der(SEQUENCE, _der(UTC_TIME, b"700101000000Z"), _der(LONG_TIME, b"99991231235959Z"))
    point = _der(BITS, b"\0\4", x.to_bytes(32, "big"), y.to_bytes(32, "big"))
    is_authority = _der(SEQUENCE, BASIC_CONSTRAINTS, TRUE, _der(OCTETS, _der(SEQUENCE, TRUE)))
    body = _der(
        SEQUENCE,
        _der(VERSION, _integer(2)),
        _integer(1 + secrets.randbits(127)),
        ECDSA_WITH_SHA256,
        name,
        always,
        name,
        _der(SEQUENCE, EC_PUBLIC_KEY_ON_P256, point),
        _der(EXTENSIONS, _der(SEQUENCE, is_authority)),
    )
    certificate = _der(SEQUENCE, body, ECDSA_WITH_SHA256, _signature(body, secret))
    ec_key = _der(SEQUENCE, _integer(1), _der(OCTETS, secret.to_bytes(32, "big")))
    private_key = _der(SEQUENCE, _integer(0), EC_PUBLIC_KEY_ON_P256, _der(OCTETS, ec_key))
    return _pem(b"PRIVATE KEY", private_key) + _pem(b"CERTIFICATE", certificate)
