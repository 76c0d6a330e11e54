"""A short, stable name for any value. Stored records and the names of Leases depend on it, so it must not change."""

import hashlib


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()
