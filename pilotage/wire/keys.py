"""The form of a job's key."""

import hashlib


def digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()


def named(name: str) -> bytes:
    """The key that `key=name` gives."""
    return digest(b"named:" + name.encode(errors="surrogatepass"))
