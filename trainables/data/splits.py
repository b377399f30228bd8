"""Stratified splits, folds and row caps.

Rows are shuffled by a hash of their text. A split therefore depends neither on the order of the
file nor on a library's random numbers, and is the same on every machine.
"""

import hashlib
import unicodedata
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

GOLDEN = 0x9E3779B97F4A7C15  # an odd factor that stirs all 64 bits


def plain(text: str) -> str:
    """Return the form in which two texts count as the same."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def fingerprints(texts: Sequence[Sequence[str]]) -> np.ndarray:
    """Hash each row, so that duplicates get the same number. A pair's order does not count."""
    rows = ("\n".join(sorted(map(plain, row))) for row in zip(*texts, strict=True))
    hashes = (hashlib.sha256(row.encode()).digest()[:8] for row in rows)
    return np.frombuffer(b"".join(hashes), dtype=">u8").astype(np.uint64)


def clusters_of(prints: np.ndarray, groups: Iterable[Hashable] = ()) -> np.ndarray:
    """Give rows the same number if duplicates or groups link them, however indirectly."""
    parents = {mark: mark for mark in prints.tolist()}

    def root(mark: int) -> int:
        while parents[mark] != mark:
            parents[mark] = parents[parents[mark]]
            mark = parents[mark]
        return mark

    first_of_group: dict[Hashable, int] = {}
    for mark, group in zip(prints.tolist(), groups, strict=False):
        if group is not None:
            low, high = sorted((root(mark), root(first_of_group.setdefault(group, mark))))
            parents[high] = low
    return np.array([root(mark) for mark in prints.tolist()], dtype=np.uint64)


def cut(strata: np.ndarray, clusters: np.ndarray, share: float) -> np.ndarray:
    """Return a mask of about `share` of each stratum's rows, which divides no cluster."""
    names, cluster_of_row, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    # A cluster is placed by its middle, so that a stratum's only cluster is not cut off.
    places = _places(_commonest(strata, cluster_of_row), sizes, within=0.5)
    from_end = np.lexsort((names, places))[::-1]
    count = np.abs(np.cumsum(sizes[from_end]) - share * len(strata)).argmin() + 1
    return np.isin(cluster_of_row, from_end[:count])


def deal(strata: np.ndarray, clusters: np.ndarray, folds: int) -> np.ndarray:
    """Return each row's fold, from 0. Folds divide no cluster, and match in size and strata."""
    _, cluster_of_row, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    stratum_of = _commonest(strata, cluster_of_row)
    fold_of = np.empty(len(sizes), dtype=int)
    by_stratum, totals = [[0] * folds for _ in range(strata.max() + 1)], [0] * folds
    for cluster in np.lexsort((stratum_of, -sizes)).tolist():  # small ones even out the large
        own, size = by_stratum[stratum_of[cluster]], int(sizes[cluster])
        fold = fold_of[cluster] = min(zip(own, totals, range(folds), strict=True))[2]
        own[fold] += size
        totals[fold] += size
    return fold_of[cluster_of_row]


def reshuffled(clusters: np.ndarray, turn: int) -> np.ndarray:
    """Renumber the clusters, so that `cut` takes other rows."""
    return clusters * np.uint64(pow(GOLDEN, turn, 2**64))


def cap_order(strata: np.ndarray, prints: np.ndarray) -> np.ndarray:
    """Order the rows so that every prefix is stratified, and each stratum comes early."""
    shuffled = np.lexsort((strata, prints))
    places = _places(strata[shuffled], np.ones(len(strata)), within=0.0)
    return shuffled[np.argsort(places, kind="stable")]


def _places(strata: np.ndarray, sizes: np.ndarray, within: float) -> np.ndarray:
    """Return how far along its own stratum each item lies, from 0 to 1."""
    places = np.empty(len(strata))
    for stratum in np.unique(strata):
        members = strata == stratum
        ends = np.cumsum(sizes[members])
        places[members] = (ends - (1 - within) * sizes[members]) / ends[-1]
    return places


def _commonest(strata: np.ndarray, cluster_of_row: np.ndarray) -> np.ndarray:
    """Return each cluster's commonest stratum."""
    width = strata.max() + 1
    cells, counts = np.unique(cluster_of_row * width + strata, return_counts=True)
    cells = cells[np.lexsort((-counts, cells // width))]
    return cells[np.unique(cells // width, return_index=True)[1]] % width
