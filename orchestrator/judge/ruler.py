"""The ruler: what a spec must have to judge a change, and what a series keeps as it began."""

from pathlib import Path

from orchestrator.ledger.database import Ledger
from orchestrator.ledger.series import Finding, Ruler, Series
from orchestrator.planning.identity import Identity
from orchestrator.planning.resolution import Sweep
from orchestrator.planning.versions import Checkout, Repository, differing
from orchestrator.search.judging import SEED_LIMIT
from orchestrator.spec.load import Outline
from orchestrator.verdicts.series import SEEDS_TO_AGREE
from orchestrator.wording import listed
from trainables.command.program import Program
from trainables.errors import InputError
from trainables.keys import flatten

# Keys that ask another question than whether one change is better.
NOT_FOR_JUDGING = ("ablate", "arms", "across", "settle", "budget", "references")
NEW_SERIES = "Undo that, or start a new series with --name."


def ruler_of(series: Series, repository: Repository, baseline: Checkout, ledger: Ledger) -> Ruler:
    """Return the series' ruler. Until a trial has a score, a mistake in it can be mended."""
    protect = repository.protect
    if not (series.ruler and any(trial.objective is not None for trial in ledger.trials())):
        return Ruler(protect=protect, protected=repository.protected(baseline))
    if protect != series.ruler.protect:
        was, now = (f"[{', '.join(each)}]" for each in (series.ruler.protect, protect))
        raise InputError(
            f"the series in {ledger.folder} began with protect: {was}, and the spec now has "
            f"{now}. {NEW_SERIES}"
        )
    return series.ruler


def tampered(ruler: Ruler, repository: Repository, **checkouts: Checkout) -> Finding | None:
    """Return the refusal of the first version whose protected files are not the series' own."""
    for role, checkout in checkouts.items():
        if names := differing(ruler.protected, repository.protected(checkout)):
            return Finding(verdict="refused", reason="protect", detail=listed(names), blamed=role)
    return None


def refuse_other_questions(outline: Outline) -> None:
    for key in (key for key in NOT_FOR_JUDGING if key in outline.keys):
        message = f'judge compares two versions under one set of settings, so "{key}" has no place'
        raise outline.places.error(f"{message}. Remove it, or add --set {key}=null.", key)


def refuse_unjudgeable(sweep: Sweep) -> None:
    spec, places, trainable = sweep.loaded.spec, sweep.loaded.places, sweep.loaded.trainable
    if spec.seeds and spec.seeds not in range(SEEDS_TO_AGREE, SEED_LIMIT + 1):
        raise places.error(
            "judge draws fresh seeds itself, and `seeds` is the most that a confirmation may use. "
            f"Give a number from {SEEDS_TO_AGREE} to {SEED_LIMIT}, or leave it out.",
            "seeds",
        )
    if spec.search and not spec.appeal:
        message = "with a search, no change can pass until the baseline has had its appeal."
        raise places.error(f"{message} Remove this key.", "appeal")
    if isinstance(trainable, Program) and not trainable.takes_seed(sweep.all_probes()):
        raise places.error(
            "the command has no {seed}, so the script never gets one, and a gain could not be told "
            "from luck. Pass it on, as in --seed={seed}.",
            "command",
        )


def check_scoring(ruler: Ruler, sweep: Sweep, folder: Path) -> None:
    """Refuse a spec that trains or scores otherwise than the one that the series began with."""
    spec = sweep.loaded.spec
    own = next(iter(sweep.identities.values()))
    # What the spec writes, since a version's hooks may fill in defaults of their own.
    written = flatten(spec.base) | {f"read {name}": source for name, source in spec.read.items()}
    now = own.model_copy(update={"settings": written, "search": {}})
    if ruler.identity and (changes := list(Identity(**ruler.identity).spec_differences(now))):
        raise InputError(
            f"the series in {folder} began with another spec:\n  "
            + "\n  ".join(changes)
            + f"\n{NEW_SERIES}"
        )
    ruler.identity = now.model_dump()
