"""The names of a project's files: relative paths with slashes, in which "" is the root.

They are plain strings, since a project may have so many that `Path` would be too slow.
"""

from collections.abc import Collection, Iterator


def parent(name: str) -> str:
    return name.rpartition("/")[0]


def base(name: str) -> str:
    return name.rpartition("/")[2]


def suffix(name: str) -> str:
    stem, dot, ending = base(name).rpartition(".")
    return dot + ending if stem else ""


def lineage(name: str) -> Iterator[str]:
    """Yield the name, and then that of each folder above it."""
    while name:
        yield name
        name = parent(name)
    yield ""


def is_within(name: str, folders: Collection[str]) -> bool:
    """Return whether the name is one of `folders`, or lies below one."""
    return bool(folders) and any(each in folders for each in lineage(name))
