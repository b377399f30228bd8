"""Named random streams.

Every draw is seeded by what it is for, never by what was drawn before. So a setting cannot shift
an unrelated draw, and a checkpoint needs no random state.
"""

import hashlib


def stream_seed(seed: int, *names: object) -> int:
    text = repr((int(seed), *names)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=7).digest())
