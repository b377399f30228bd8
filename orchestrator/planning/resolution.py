"""From a spec to a sweep that can run: inputs fetched, and each study given its identity."""

import functools
import logging
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator.ledger.records import ArmLayout, Layout, Study
from orchestrator.planning.identity import Identity
from orchestrator.planning.placement import Needs
from orchestrator.planning.snapshots.continuing import stored_code
from orchestrator.planning.snapshots.snapshot import Snapshot
from orchestrator.search.widening import legal_limits
from orchestrator.spec.arms import across_hints, baseline_name, list_arms
from orchestrator.spec.config_spaces import (
    ConfigSpace,
    blaming,
    check_table,
    list_spaces,
    scale_down,
    seed_range,
)
from orchestrator.spec.durations import parse_duration
from orchestrator.spec.load import LoadedSpec, load_spec
from trainables.contract import FetchedConfig
from trainables.errors import DataUnavailableError, InputError
from trainables.hook_process import HookProcess
from trainables.keys import Config, flatten
from trainables.trainable import DEFAULT_MEMORY

logger = logging.getLogger(__name__)

SAMPLE_NOTICE = (
    "The built-in tasks use the small model-written sample. "
    "These scores say nothing about the real data."
)
QUICK_NOTICE = "Scaled down by --quick: a try-out, not the experiment that the spec describes."


@dataclass(frozen=True)
class Request:
    """What `sweep` and `plan` are asked for."""

    spec: Path | Mapping[str, Any]
    out: Path = Path("runs")
    name: str | None = None
    data_dir: Path | None = None
    sample: bool = False
    quick: bool = False
    overrides: Sequence[str] = ()
    settle: float | None = None  # the margin
    budget: str | float | None = None
    stored_code: bool = False  # go on with the sweep's snapshot, whatever the project holds now

    def command(self, folder: Path, sample: bool) -> str:
        stored = not isinstance(self.spec, Path)  # a mapping can only be rerun from its copy
        words = ["orchestrate", "sweep", str(folder / "spec.yaml" if stored else self.spec)]
        words += ["--name", self.name] if self.name else []
        words += ["--data-dir", str(self.data_dir)] if self.data_dir and not sample else []
        words += [flag for flag, on in (("--sample", sample), ("--quick", self.quick)) if on]
        words += [] if self.settle is None else ["--settle", str(self.settle)]
        words += [] if self.budget is None else ["--budget", str(self.budget)]
        return shlex.join(words + [word for each in self.overrides for word in ("--set", each)])


@dataclass(frozen=True)
class Sweep:
    loaded: LoadedSpec
    folder: Path
    data_dir: Path | None
    sample: bool
    layout: Layout
    # Each by the id of its study.
    spaces: dict[str, ConfigSpace]
    identities: dict[str, Identity]
    probes: dict[str, list[FetchedConfig]]  # configs that stand for the whole space
    stored_code: bool = False
    snapshot: Snapshot | None = None  # of a user's code, once continue_stored has chosen it
    snapshots: dict[str, Snapshot] = field(default_factory=dict)  # of the studies with their own

    def snapshot_of(self, study_id: str | None) -> Snapshot | None:
        return self.snapshots.get(study_id or "", self.snapshot)

    def config(self, study_id: str, params: Config) -> FetchedConfig:
        """Return the config that the trainable receives."""
        space = self.spaces[study_id]
        return space.loaded.trainable.fetch(space.config(params), self.data_dir, self.sample)

    def all_probes(self) -> list[FetchedConfig]:
        return [probe for probes in self.probes.values() for probe in probes]

    def needs(self, has_gpus: bool) -> Needs:
        """Return the needs of the most demanding arm, since all workers have one shape."""

        def most(hook: str, default: float) -> Any:
            ask = self.loaded.trainable.ask
            return max(ask(hook, probe, default=default) for probe in self.all_probes())

        gpu = most("gpu_share", 1.0) if has_gpus else 0.0
        may_share = 0 < gpu < 1 and self.loaded.spec.resources.gpu is None
        return Needs(gpu, most("memory", DEFAULT_MEMORY), most("gpu_memory", 0) if may_share else 0)

    def with_ids(self, ids: Mapping[str, str]) -> "Sweep":
        layout = self.layout.model_copy(deep=True)
        for study in (study for arm in layout.arms for study in arm.studies):
            study.id = ids.get(study.id, study.id)
        by_id: dict[str, Any] = {
            name: {ids.get(id_, id_): value for id_, value in getattr(self, name).items()}
            for name in ("spaces", "identities", "probes", "snapshots")
        }
        return replace(self, layout=layout, **by_id)


def resolve(request: Request) -> Sweep:
    """Finds every mistake that can be found without training. Starts nothing, and writes nothing
    but downloads."""
    flags = {"settle.margin": request.settle, "budget": request.budget}
    given = [f"{key}={value}" for key, value in flags.items() if value is not None]
    stored = functools.partial(_stored_code, request) if request.stored_code else None
    loaded = load_spec(request.spec, [*request.overrides, *given], request.name, stored)
    arms = list_arms(loaded.spec, loaded.places)
    baseline = baseline_name(loaded.spec, arms, loaded.places)
    spaces = list_spaces(loaded, arms)
    check_table(loaded, spaces)
    if request.quick:
        spaces = scale_down(loaded, spaces)
    data_dir = _data_dir(request, loaded)
    try:
        return _fetch(request, loaded, spaces, baseline, data_dir, request.sample)
    except DataUnavailableError as error:
        if loaded.spec.offline != "sample":
            raise
        logger.warning("%s\nGoing on with the sample, as the spec says offline: sample.", error)
        return _fetch(request, loaded, spaces, baseline, None, sample=True)


def _stored_code(request: Request, name: str) -> HookProcess:
    name += ("-sample" if request.sample else "") + ("-quick" if request.quick else "")
    return stored_code(request.out.expanduser() / name)


def _data_dir(request: Request, loaded: LoadedSpec) -> Path | None:
    if not loaded.trainable.hook("fetch"):
        if request.sample or loaded.spec.offline:
            raise loaded.places.error("this trainable has no sample: it has no fetch hook")
        if request.data_dir:
            logger.warning("The data folder is not used: the trainable has no fetch hook.")
        return None
    if request.sample or not request.data_dir:
        return None
    if not request.data_dir.expanduser().is_dir():
        raise InputError(f"--data-dir: the folder {request.data_dir} does not exist.")
    return request.data_dir.expanduser().absolute()


def _fetch(
    request: Request,
    loaded: LoadedSpec,
    spaces: list[ConfigSpace],
    baseline: str,
    data_dir: Path | None,
    sample: bool,
) -> Sweep:
    loaded = spaces[0].loaded  # which --quick may have scaled down
    spec, by_id, identities, probes = loaded.spec, {}, {}, {}
    arms: dict[tuple[str, str], ArmLayout] = {}
    is_compared = len({space.arm.name for space in spaces}) > 1
    for space in spaces:
        with blaming(loaded, space.arm):
            fetched = [loaded.trainable.fetch(probe, data_dir, sample) for probe in space.probes]
            identity = Identity.of(space, fetched)
        id_ = identity.key()
        by_id[id_], identities[id_], probes[id_] = space, identity, fetched
        study = Study(
            id=id_,
            part=space.part,
            space=identity.search,
            budget=space.budget,
            appeal=space.appeal if is_compared else 0,
            settings=space.fixed(space.probes[0]),
            written=space.arm.settings,
            limits={
                key: legal_limits(searched, functools.partial(space.allows, key))
                for key, searched in space.ranges.items()
                if searched.widen
            },
        )
        arm = space.arm
        settings = flatten(arm.settings) if space.part else study.settings
        listed = ArmLayout(
            name=arm.name, ablated=arm.ablated, settings=settings, studies=[], group=arm.group
        )
        arms.setdefault((arm.group, arm.name), listed).studies.append(study)
    marks = {"-sample": SAMPLE_NOTICE} if sample else {}
    marks |= {"-quick": QUICK_NOTICE} if request.quick else {}
    name, (seeds, most_seeds) = spec.name + "".join(marks), seed_range(spec, is_compared)
    folder = request.out.expanduser() / name
    layout = Layout(
        name=name,
        arms=list(arms.values()),
        baseline=baseline,
        notices=list(marks.values())
        + loaded.trainable.warnings([probe for each in probes.values() for probe in each])
        + across_hints([space.arm for space in spaces]),
        across={s.arm.group: s.arm.across for s in spaces if s.arm.group},
        command=request.command(folder, sample),
        table=spec.table,
        data_dir=str(request.data_dir) if data_dir else None,
        margin=spec.settle.margin if spec.settle else 0.0,
        time_budget=None if spec.budget is None else parse_duration(spec.budget),
        seeds=seeds,
        most_seeds=most_seeds,
        named_seeds=spec.named_seeds,
        directions=spec.metrics,
        **spec.model_dump(include={"objective", "design", "sampler", "pruner", "references"}),
    )
    studies = by_id, identities, probes
    return Sweep(loaded, folder, data_dir, sample, layout, *studies, request.stored_code)
