"""Which of a run's updates make its result.

The model is chosen on val alone. Its other scores may have come in other updates, and are found by
their step or epoch, or else by their order. Where that is unclear, none is picked.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from trainables.contract import Mode
from trainables.updates import POSITIONS, Update, divergence, metrics_of

SHOWN_LINES = 8


class UnclearScoreError(ValueError):
    """No heldout score is known to be that of the model with the best val score."""

    def __init__(self, metric: str, lines: Sequence[str]) -> None:
        shown = ["..."] if len(lines) > SHOWN_LINES else []
        shown += [line[:90] for line in lines[-SHOWN_LINES:]]
        super().__init__(
            f"it is unclear which heldout/{metric} belongs to the best val/{metric}. Give one "
            "heldout score at the end, or one with each val score, in the same line or with the "
            "same epoch. The scores came as:" + "".join(f"\n    {line}" for line in shown)
        )


def chosen_metrics(
    updates: Sequence[Update], metric: str, mode: Mode, *, strict: bool = True
) -> dict[str, float] | None:
    """Return the scores of the final update, or else of the first with the best val score.

    A score whose place is unclear is left out. If that is the heldout objective and `strict` is
    set, UnclearScoreError is raised.
    """
    key, sign = f"val/{metric}", 1 if mode == "max" else -1
    vals = {at: sign * u[key] for at, u in enumerate(updates) if key in u}
    vals = {at: score for at, score in vals.items() if not divergence(updates[at], metric)}
    if not vals:
        return None
    final = [at for at in vals if updates[at].get("final")]
    chosen = final[-1] if final else max(vals, key=vals.__getitem__)
    result = metrics_of(updates[chosen])
    others: dict[str, dict[int, float]] = defaultdict(dict)
    for at, update in enumerate(updates):
        for name in update:
            if name.startswith(("val/", "heldout/")) and name not in result:
                others[name][at] = update[name]
    for name, own in others.items():
        found = _candidates(updates, vals, chosen, own, is_heldout=name.startswith("heldout/"))
        if len(found) == 1:
            result[name] = found.pop()
        elif strict and name == f"heldout/{metric}":
            lines = [_shown(u, (key, name)) for u in updates if key in u or name in u]
            raise UnclearScoreError(metric, lines)
    return result


def _shown(update: Update, names: Sequence[str]) -> str:
    return ", ".join(f"{name} {update[name]:g}" for name in (*POSITIONS, *names) if name in update)


def _candidates(
    updates: Sequence[Update],
    vals: dict[int, float],
    chosen: int,
    own: dict[int, float],
    *,
    is_heldout: bool,
) -> set[float]:
    """Return the values of a score that may be the chosen model's. `vals` and `own` hold the val
    objective (higher is better) and this score, by the index of their update."""
    if is_heldout and list(own) == [max(vals)]:  # scored once, and given with the last val score
        return set(own.values())
    own = {at: value for at, value in own.items() if at not in vals}  # others are of their update
    for position in POSITIONS:
        if (found := _by_position(updates, vals, chosen, own, position)) is not None:
            return found
    # Closing lines may repeat the best val score.
    end = max(at for at in vals if at == chosen or vals[at] != vals[chosen])
    without = {at: score for at, score in vals.items() if at <= end}
    return _by_order(vals, chosen, own) or _by_order(without, chosen, own)


def _by_position(
    updates: Sequence[Update], vals: dict[int, float], chosen: int, own: dict[int, float], key: str
) -> set[float] | None:
    """Return the values at the chosen model's step or epoch, or None if that cannot tell."""
    places = {at: (updates[at].get("stage"), updates[at].get(key)) for at in vals | own}
    known = Counter(place for place, _ in {(places[at], vals[at]) for at in vals})
    if not own or places[chosen][1] is None or known[places[chosen]] > 1:
        return None
    placed = {at for at in own if places[at][1] is not None and places[at] in known}
    others = own.keys() - placed  # these have to be scores after training
    numbered = {places[at] for at in others if places[at][1] is not None}
    # One script may count its epochs from 0 for val, and from 1 for this score.
    is_shifted = numbered and len({places[at] for at in own}) == len(known) > 1
    if is_shifted or (others and min(others) < max([*vals, *placed])):
        return None
    if same := {own[at] for at in placed if places[at] == places[chosen]}:
        return same
    is_periodic = len({places[at] for at in placed}) > 1 or min(placed or [math.inf]) < max(vals)
    return {own[at] for at in others} if is_periodic else None


def _by_order(vals: dict[int, float], chosen: int, own: dict[int, float]) -> set[float]:
    """Return the chosen model's value under each usual habit of printing that fits the order."""
    scores: list[float] = []  # on val, with a repeated line counted once
    gaps: list[list[float]] = [[]]  # the values before the first val score, and after each
    turn = 0
    for at in sorted(vals | own):
        if at in own:
            gaps[-1] += [] if gaps[-1][-1:] == [own[at]] else [own[at]]
        elif gaps[-1] or scores[-1:] != [vals[at]]:
            scores.append(vals[at])
            gaps.append([])
        turn = len(scores) - 1 if at == chosen else turn
    if not any(gaps[:-1]):  # only after training
        return set(gaps[-1])
    return {each[turn] for each in _habits(scores, gaps) if turn in each}


def _habits(scores: list[float], gaps: list[list[float]]) -> Iterator[dict[int, float]]:
    """Yield each way to give the values to the val scores. A script scores every model, or each
    one that is the best so far, just before or after its val line. It may also score the model
    before training, and one at the end."""
    if any(len(gap) > 1 for gap in gaps[:-1]) or len(gaps[-1]) > 2:
        return
    earlier = list(itertools.accumulate(scores, max, initial=-math.inf))
    turns = set(range(len(scores)))
    better = {turn for turn in turns if scores[turn] > earlier[turn]}
    as_good = {turn for turn in turns if scores[turn] >= earlier[turn]}
    before = {turn: gaps[turn][0] for turn in turns if gaps[turn]}
    after = {turn: gaps[turn + 1][0] for turn in turns if gaps[turn + 1]}
    if len(gaps[-1]) < 2 and (before.keys() == turns or better <= before.keys() <= as_good):
        yield before
    given = after.keys() | {0}  # the first val score may be of the untrained model
    if given == turns or (not gaps[0] and better <= given <= as_good | {len(scores) - 1}):
        yield after
