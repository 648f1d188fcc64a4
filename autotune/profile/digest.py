"""A short name for some content, so that a deployed file never changes under its name."""

import hashlib


def digest(*contents: bytes) -> str:
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:16]
