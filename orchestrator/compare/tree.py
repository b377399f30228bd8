"""Find the runs in a tree of logs by `--path`, a pattern such as `{method}/seed{seed}`."""

import re
from collections.abc import Iterator
from pathlib import Path

from orchestrator.wording import listed, quoted
from trainables.data.numbers import NUMBER
from trainables.errors import InputError
from trainables.logs.run import is_log, log_files

WILDCARD = "folder"  # the column for what * matches
_PLACEHOLDER = re.compile(r"\{([^{}:/]+)(?::([^{}/]+))?\}|\*")


class PathPattern:
    """`{name}` and `*` match within one part of a path, and `{name:a|b}` only those words."""

    def __init__(self, written: str) -> None:
        self.written = written.removeprefix("./").strip("/")
        self.depth = self.written.count("/") + 1
        holes = list(_PLACEHOLDER.finditer(self.written))
        self._names = [hole[1] or "*" for hole in holes]
        texts = _PLACEHOLDER.split(self.written)[::3]
        if not holes or "**" in written or set("{}") & set("".join(texts)) or not all(texts[1:-1]):
            raise InputError(
                f"--path {written}: write a run's path below the source, with a {{name}} for each "
                "part that varies and some text between them, as in '{method}/seed{seed}'."
            )
        self._readings = []
        for anything in ("[^/]+", "[^/]+?"):  # the two ends of what each placeholder could take
            groups = [
                "|".join(map(re.escape, h[2].split("|"))) if h[2] else anything for h in holes
            ]
            rest = (
                f"({group}){re.escape(text)}" for group, text in zip(groups, texts[1:], strict=True)
            )
            self._readings.append(re.compile(re.escape(texts[0]) + "".join(rest)))

    def cells(self, path: str) -> dict[str, str] | None:
        """Return the columns of a run at this path, or None if the pattern does not match it.

        If the path can be cut in two ways, the one that gives more numbers is meant.
        """
        cuts = {match.groups() for each in self._readings if (match := each.fullmatch(path))}
        numbers = {cut: sum(bool(NUMBER.fullmatch(text)) for text in cut) for cut in sorted(cuts)}
        best = [cut for cut in numbers if numbers[cut] == max(numbers.values())]
        if best[1:]:
            ways = " or as ".join(listed(map(quoted, cut)) for cut in best)
            raise InputError(
                f"--path could read {path} as {ways}. List the values of one placeholder, as in "
                f"{{{self._names[-1]}:{best[0][-1]}|other}}."
            )
        if not best:
            return None
        pairs = list(zip(self._names, best[0], strict=True))
        cells = {name: text for name, text in pairs if name != "*"}
        if any(cells.get(name, text) != text for name, text in pairs):
            return None
        starred = [text for name, text in pairs if name == "*"]
        return {WILDCARD: "/".join(starred), **cells} if starred else cells


def find_runs(root: Path, pattern: PathPattern) -> tuple[dict[Path, dict[str, str]], list[Path]]:
    """Return the columns of each run by its path, and the places with logs that are in no run.

    The runs are the folders that match or, if there are none, the log files that do.
    """
    places = sorted(_at_depth(root, pattern.depth), key=_natural_order)
    names = {place: place.relative_to(root).as_posix() for place in places}
    runs = {p: cells for p in places if p.is_dir() and (cells := pattern.cells(names[p]))}
    if not any(next(log_files(folder), None) for folder in runs):
        files = [place for place in places if place.is_file() and is_log(names[place])]
        found = {
            file: pattern.cells(names[file].removesuffix(file.suffix)) or pattern.cells(names[file])
            for file in files
        }
        runs = {file: cells for file, cells in found.items() if cells}
    if not runs:
        example = next((f"such as {log.relative_to(root)}" for log in log_files(root)), "")
        raise InputError(
            f"no run in {root} matches --path {pattern.written}. "
            + (f"It holds logs {example}." if example else "It holds no logs.")
        )
    missed = [p for p in places if p not in runs and p.is_dir() and next(log_files(p), None)]
    return runs, missed


def _at_depth(folder: Path, depth: int) -> Iterator[Path]:
    try:
        entries = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
    except OSError as error:
        raise InputError(f"{folder}: cannot read it: {error.strerror}.") from None
    for entry in entries:
        if depth == 1:
            yield entry
        elif entry.is_dir():
            yield from _at_depth(entry, depth - 1)


def _natural_order(path: Path) -> list[str]:
    """Put seed2 before seed10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in path.parts]
