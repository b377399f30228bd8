"""The keys of a spec. Validation and the JSON Schema both read this."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from orchestrator.spec import limits
from orchestrator.spec.document import Places
from orchestrator.spec.table_style import TableStyle
from trainables.contract import Mode
from trainables.errors import InputError, suggest
from trainables.trainable import MINBERT
from trainables.validation import must_be, validated

DEFAULT_TRIALS = 12
DEFAULT_APPEAL = 3.0
USUAL_SEEDS = (4, 7, 12)  # at which a sweep looks at its results, unless its spec gives `seeds`
SeedCount = Annotated[int, Field(ge=1, le=limits.MAX_TRIALS)]
NamedSeeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], Field(min_length=1)]
Seeds = Annotated[
    SeedCount | NamedSeeds,
    must_be(
        f"a whole number from 1 to {limits.MAX_TRIALS:,}, or a list of seeds from 0 to 2**32 - 1"
    ),
]
Appeal = Annotated[
    bool | Annotated[float, Field(gt=1, le=limits.MAX_APPEAL)],
    must_be(f"false, or above 1 and up to {limits.MAX_APPEAL}"),
]
Duration = Annotated[float | str, must_be("a length of time, such as 90s, 45m or 2h")]


class _Strict(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Objective(_Strict):
    metric: str = "overall"
    """Trials are judged by val/<metric>."""
    mode: Mode = "max"


class Resources(_Strict):
    cpu: float | None = Field(default=None, ge=0.001)
    """Cores per trial. By default they are divided among the trials."""
    gpu: float | None = Field(default=None, ge=0)
    """GPUs per trial. By default any GPUs are used."""


class Settle(_Strict):
    margin: float = Field(gt=0)
    """The largest difference in the objective that does not matter."""
    max_rounds: int = Field(default=32, ge=2, le=limits.MAX_ROUNDS)
    """The most seeds that an arm may get."""


class Spec(_Strict):
    """A sweep."""

    name: str
    """The sweep's folder and MLflow experiment. By default the file's stem."""
    trainable: str = MINBERT
    """file.py:function or package.module:function. By default minBERT."""
    command: str | list[str | int | float] | None = None
    """A program to sweep instead, with placeholders such as {args}, {seed} and {out}."""
    read: dict[str, Any] = {}
    """For each of a command's metrics: a pattern for its output, or {file: ..., key: ...}."""
    workdir: str | None = None
    """The folder in which trials run. By default the spec's."""
    reuse: bool | None = None
    """Keep one process between trials. By default only minBERT does."""
    watch: list[str] = []
    """More files and folders whose change stops a resume."""
    share: list[str] = []
    """Paths that all trials use in place, and may write to."""
    base: dict[str, Any] = {}
    """Settings that are held fixed."""
    ablate: dict[str, list[Any]] = {}
    """The question: each value of a key is an arm."""
    across: dict[str, list[Any]] = {}
    """Asks the question again in each group: one for every combination of these values."""
    design: Literal["grid", "one_at_a_time"] = "grid"
    """How several ablate keys combine."""
    arms: dict[str, dict[str, Any]] = {}
    """Named arms, each with overrides of base and perhaps its own search."""
    versions: list[str] = Field([], max_length=limits.MAX_ARMS)
    """Git refs of your code, each of which is an arm. "." is the working tree."""
    protect: list[str] = []
    """Files and folders in which no version may differ from the baseline."""
    baseline: Any = None
    """The arm that the others are compared with. By default the first."""
    search: dict[str, Any] = {}
    """Settings that are tuned for each arm."""
    trials: int | None = Field(None, ge=1, le=limits.MAX_TRIALS)
    """The trials of each arm's first search. By default 12, or the whole of a grid."""
    appeal: Appeal = DEFAULT_APPEAL
    """Before an arm loses, its search is made this many times as long. false for no appeal."""
    seeds: Seeds | None = None
    """Replicates per arm: a count, or a list of their seeds. By default 4 to 12, as needed."""
    settle: Settle | None = None
    """Go on with more seeds and longer searches until every comparison has an answer."""
    budget: Duration | None = None
    """The time in which the sweep ends with an answer, over all its runs: 90s, 45m, 2h."""
    seed: int = 0
    """The root of all randomness."""
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    pruner: Literal["asha", "none"] = "asha"
    objective: Objective = Objective()
    metrics: dict[str, Mode] = {}
    """For other metrics than the objective, whether max or min is better."""
    resources: Resources = Resources()
    max_concurrent: int | None = Field(None, ge=1)
    """The most trials that run at once."""
    trial_time_limit: Duration | None = None
    """A trial that runs longer fails. Seconds, or as 90s, 45m, 2h."""
    offline: Literal["sample"] | None = None
    """Use the sample if the data cannot be downloaded."""
    references: dict[str, dict[str, float]] = {}
    """Published figures to show below the table: row name, then metric, then a fraction."""
    table: TableStyle = TableStyle()
    """How table.md and table.tex look."""

    @property
    def named_seeds(self) -> list[int]:
        return self.seeds if isinstance(self.seeds, list) else []

    @property
    def appeal_factor(self) -> float:
        """How many times as long an appeal makes a search, or 0 for no appeal."""
        return DEFAULT_APPEAL if self.appeal is True else float(self.appeal)


_SECTIONS: dict[tuple[str, ...], type[BaseModel]] = {
    (): Spec,
    ("objective",): Objective,
    ("resources",): Resources,
    ("table",): TableStyle,
    ("settle",): Settle,
}


def validate(document: dict[str, Any], places: Places) -> Spec:
    """Return the checked spec, or raise InputError with the line of its first mistake."""
    try:
        return validated(Spec, document, "key", _nearest_key)
    except InputError as error:
        raise places.error(str(error), error.key or "") from None


def _nearest_key(unknown: str) -> str:
    *section, last = unknown.split(".")
    known = _SECTIONS.get(tuple(section), Spec).model_fields
    return suggest(last, [*known, "extends"])
