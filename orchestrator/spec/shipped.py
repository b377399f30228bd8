"""The specs that come with the package."""

from pathlib import Path

FOLDER = Path(__file__).parents[2] / "search_spaces"


def shipped_specs() -> dict[str, Path]:
    """Map each name that a user types, such as `search_spaces/pooling.yaml`, to its file."""
    files = sorted(FOLDER.rglob("*.yaml"), key=lambda file: (len(file.parts), file))
    return {file.relative_to(FOLDER.parent).as_posix(): file for file in files}


def locate_spec(name: Path, folder: Path = Path()) -> Path:
    """Return the user's own file if there is one, else the shipped spec of that name."""
    own = folder / name.expanduser()
    return own if own.exists() else shipped_specs().get(name.as_posix(), own)
