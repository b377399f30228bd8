"""A procedure answers two questions about a group's finished trials: what may be concluded from
them, and which trials are wanted next. The driver never asks which procedure it has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from orchestrator.spec.model import USUAL_SEEDS
from orchestrator.verdicts.ablation import Conclusions, conclude
from orchestrator.verdicts.cells import Cell
from orchestrator.verdicts.comparisons import Comparison, bounds
from orchestrator.verdicts.looks import Looks
from orchestrator.verdicts.results import Results


class Want(NamedTuple):
    """The least that a study should have. A number that it has reached already changes nothing."""

    study: str
    trials: int = 0  # the length of its search
    seeds: int = 0
    numbers: tuple[int, ...] | None = None  # exactly these replicates, in place of a count


@dataclass(frozen=True)
class Procedure(ABC):
    looks: Looks

    def conclude(self, results: Results) -> Conclusions:
        return conclude(results)

    def wanted(self, concluded: Conclusions) -> list[Want]:
        """Return what to run next, once all that was wanted so far has finished.

        Appeals come before seeds, since an appeal may replace the winner that the seeds repeat.
        """
        lengths = {s.id: s.length for arm in concluded.results.arms for s in arm.studies}
        appeals = [Want(id_, n) for id_, n in concluded.appeals.items() if n > lengths[id_]]
        return appeals or list(self.narrow(concluded))

    @abstractmethod
    def narrow(self, concluded: Conclusions) -> Iterator[Want]:
        """Yield what the comparisons that are still open need."""


class Usual(Procedure):
    """Adds seeds while any comparison may yet get a verdict. All arms of a group get the same
    seeds, so that each difference is that of the means beside it."""

    def narrow(self, concluded: Conclusions) -> Iterator[Want]:
        studies = [study for arm in concluded.results.arms for study in arm.studies]
        seeds = max(study.seeds for study in studies)
        are_level = all(study.seeds == seeds for study in studies)
        if are_level and any(each.is_open for each in concluded.comparisons.values()):
            seeds = self.looks.after(seeds)
        yield from (Want(study.id, seeds=seeds) for study in studies if study.seeds < seeds)


class Settling(Procedure):
    """Goes on until each arm is better, worse or equivalent. An open comparison gets more seeds or
    a longer search, whichever narrows its interval more for each trial."""

    def narrow(self, concluded: Conclusions) -> Iterator[Want]:
        cells = concluded.deciding.cells
        for name, comparison in concluded.comparisons.items():
            if not comparison.is_open:
                continue
            appeals = {id_: n for side in comparison.sides for id_, n in side.unheard.items()}
            if appeals and (comparison.seeds or 0) >= min(USUAL_SEEDS[-1], self.looks.last):
                # Better tuning moves the difference, which the interval's width does not show.
                yield from (Want(*appeal) for appeal in appeals.items())
            else:
                pair = cells[name], cells[concluded.results.baseline]
                yield from max(self._steps(pair, comparison), default=(0, []))[1]

    def _steps(
        self, pair: tuple[Cell, Cell], comparison: Comparison
    ) -> Iterator[tuple[float, list[Want]]]:
        """Yield each possible step, after how much it would narrow the interval for each trial."""
        delta, seeds = comparison.delta, comparison.seeds or 0
        studies = {study.id: study for cell in pair for study in cell.studies}
        lucks = [side.luck for side in comparison.sides]

        def narrowing(seeds: int, lucks: list[float], trials: int) -> float:
            later = replace(delta.with_seeds(seeds), share=self.looks.share(seeds))
            low, high = bounds(later, lucks, 1, comparison.tests)
            return (comparison.high - comparison.low - (high - low)) / max(trials, 1)

        if (more := self.looks.after(seeds)) > seeds:
            trials = sum(max(more - study.seeds, 0) for study in studies.values())
            yield narrowing(more, lucks, trials), [Want(id_, seeds=more) for id_ in studies]
        for at, side in enumerate(comparison.sides):
            for id_, (length, removable) in side.longer.items():
                less = [luck - removable if n == at else luck for n, luck in enumerate(lucks)]
                trials = length - studies[id_].length + studies[id_].seeds
                yield narrowing(delta.seeds, less, trials), [Want(id_, length)]


def procedure_for(looks: Looks) -> Procedure:
    return Settling(looks) if looks.margin else Usual(looks)
