"""Has Linux refuse writes to a user's project, for this process and all that it starts.

Landlock needs no privileges, but it can only list what is allowed. So everything beside the way to
the project is allowed, and nothing new can be made directly in the folders above it.
"""

import contextlib
import ctypes
import os
import stat
import struct
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_PR_SET_NO_NEW_PRIVS = 38
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
_CHANGE_FOLDER = sum(1 << bit for bit in range(4, 14))  # to remove, make and move its entries


def _call(number: int, *arguments: int | bytes | None) -> int:
    wide = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return ctypes.CDLL(None).syscall(ctypes.c_long(number), *wide)


def version() -> int:
    """Return 0 if the system has no usable Landlock. Its first version forbids moving files."""
    found = _call(_CREATE_RULESET, None, 0, 1) if sys.platform == "linux" else 0
    return found if found >= 2 else 0


def protect(protected: Collection[Path], writable: Collection[Path]) -> None:
    """Refuse writes within `protected`, except within `writable`. This cannot be undone."""
    if not (abi := version()):
        return
    on_files = _WRITE_FILE | (_TRUNCATE if abi >= 3 else 0)
    ruleset = _call(_CREATE_RULESET, struct.pack("=Q", on_files | _CHANGE_FOLDER), 8, 0)
    if ruleset < 0:
        return
    for path in (*_beside(protected), *(path.resolve() for path in writable)):
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            is_folder = stat.S_ISDIR(os.fstat(descriptor).st_mode)
            rights = on_files | (_CHANGE_FOLDER if is_folder else 0)
            _call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
            os.close(descriptor)
    ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _beside(protected: Collection[Path]) -> Iterator[Path]:
    """Yield everything in the folders above the protected paths that does not lead to one."""
    above = {folder for path in protected for folder in path.parents}
    for folder in above:
        if not any(folder.is_relative_to(path) for path in protected):
            with contextlib.suppress(OSError):
                yield from set(folder.iterdir()) - above - set(protected)
