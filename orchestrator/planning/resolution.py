"""From a spec to a sweep that can run: inputs fetched, and each study given its identity."""

import functools
import logging
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator.ledger.records import ArmLayout, Layout, Study
from orchestrator.planning.identity import Identity
from orchestrator.planning.placement import Needs
from orchestrator.planning.snapshots.continuing import stored_code
from orchestrator.planning.snapshots.snapshot import Snapshot
from orchestrator.planning.versions import Checkout, Repository, package_notices
from orchestrator.search.widening import legal_limits
from orchestrator.spec import limits
from orchestrator.spec.arms import across_hints, baseline_name, list_arms, value_name
from orchestrator.spec.config_spaces import (
    ConfigSpace,
    blaming,
    check_table,
    list_spaces,
    scale_down,
    seed_range,
)
from orchestrator.spec.durations import parse_duration
from orchestrator.spec.load import LoadedSpec, load_spec, read_outline
from trainables.contract import FetchedConfig, Job
from trainables.errors import DataUnavailableError, InputError, suggest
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

    def folder(self, name: str) -> Path:
        name += ("-sample" if self.sample else "") + ("-quick" if self.quick else "")
        return self.out.expanduser() / name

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
    working_tree: Snapshot | None = None  # with versions, which all take their data from it
    diffs: dict[str, str] = field(default_factory=dict)  # of the versions, by their file's name
    is_judged: bool = False  # its two versions are those of a judgement

    def snapshot_of(self, study_id: str | None) -> Snapshot | None:
        return self.snapshots.get(study_id or "", self.snapshot)

    def config(self, study_id: str, params: Config) -> FetchedConfig:
        """Return the config that the trainable receives."""
        space = self.spaces[study_id]
        return space.loaded.trainable.fetch(space.config(params), self.data_dir, self.sample)

    def all_probes(self) -> list[FetchedConfig]:
        return [probe for probes in self.probes.values() for probe in probes]

    def jobs(self, study_ids: Iterable[str], has_gpus: bool) -> Iterator[tuple[str, Job]]:
        """Yield the jobs that these studies share, each with a study of its version of the code."""
        by_code: dict[str, list[str]] = {}
        for id_ in study_ids:
            by_code.setdefault(self.identities[id_].code, []).append(id_)
        for ids in by_code.values():
            configs = [probe for id_ in ids for probe in self.probes[id_]]
            jobs = self.spaces[ids[0]].loaded.trainable.jobs(configs, has_gpus)
            yield from ((ids[0], job) for job in jobs)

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
    """Check a spec, fetch its inputs, and find every mistake that can be found without training.

    It starts nothing, and writes nothing but downloads.
    """
    outline = read_outline(request.spec, request.overrides, request.name)
    if not outline.versions:
        stored = functools.partial(_stored_code, request) if request.stored_code else None
        return _resolve(request, stored)
    repository = Repository(outline, request.folder(outline.name))
    checkouts, notices = repository.for_sweep(keeps_code=request.stored_code)
    repository.refuse_tampering(checkouts)
    sweep = resolve_versions(request, repository, {each.version.ref: each for each in checkouts})
    sweep.layout.notices += notices
    if (named := sweep.loaded.spec.baseline) is not None:
        sweep.layout.baseline = _baseline_among_versions(sweep, value_name(named))
    base = next(arm.version for arm in sweep.layout.arms if arm.name == sweep.layout.baseline)
    [baseline] = (each for each in checkouts if each.version == base)
    compared = {each.version.ref: each.against(baseline) for each in checkouts}
    for arm in sweep.layout.arms:
        arm.version = arm.version and compared[arm.version.ref].version
    sweep.layout.notices += [n for each in compared.values() for n in package_notices(each.version)]
    return replace(sweep, diffs={c.version.diff: c.diff for c in compared.values() if c.diff})


class VersionError(InputError):
    """The spec cannot be loaded with one version of the code, though it can with another."""

    def __init__(self, checkout: Checkout, cause: str) -> None:
        super().__init__(f'in "{checkout.version.ref}": {cause}')
        self.checkout, self.cause = checkout, cause


def resolve_versions(
    request: Request, repository: Repository, checkouts: Mapping[str, Checkout]
) -> Sweep:
    """Return the spec's arms for each of these versions, by name. Each has its own hooks."""
    sweeps, errors = {}, []
    for name, checkout in checkouts.items():
        try:
            sweeps[name] = _resolve(request, checkout.process, checkout.version.code)
            repository.check_holds(sweeps[name].loaded)
        except InputError as error:
            errors.append(VersionError(checkout, str(error)))
    if errors:
        is_the_spec = len(errors) == len(checkouts) and len({e.cause for e in errors}) == 1
        raise InputError(errors[0].cause) if is_the_spec else errors[0]
    arms = [
        _of_version(arm, name, checkouts[name], is_alone=not arm.ablated and arm.name == "base")
        for group in next(iter(sweeps.values())).layout.across or [""]
        for name, sweep in sweeps.items()
        for arm in sweep.layout.arms
        if arm.group == group
    ]
    first = next(iter(sweeps.values()))
    if len(arms) > limits.MAX_ARMS:
        message = f"this makes {len(arms):,} arms, and the limit is {limits.MAX_ARMS:,}"
        raise first.loaded.places.error(message, "versions")
    notices = list(dict.fromkeys(n for sweep in sweeps.values() for n in sweep.layout.notices))
    by_id: dict[str, Any] = {
        part: {id_: each for sweep in sweeps.values() for id_, each in getattr(sweep, part).items()}
        for part in ("spaces", "identities", "probes")
    }
    return replace(
        first,
        layout=first.layout.model_copy(
            update={"arms": arms, "baseline": arms[0].name, "notices": notices}
        ),
        snapshot=next(iter(checkouts.values())).snapshot,
        snapshots={id_: checkouts[name].snapshot for name in sweeps for id_ in sweeps[name].spaces},
        working_tree=repository.working,
        **by_id,
    )


def _of_version(arm: ArmLayout, name: str, checkout: Checkout, *, is_alone: bool) -> ArmLayout:
    """Return the arm as one of a version. With `ablate`, the version is one more key of a grid."""
    key = "code version" if "version" in arm.ablated else "version"
    ablated = {key: name} | arm.ablated if arm.ablated or is_alone else {}
    own = f"{next(iter(arm.ablated))}={arm.name}" if len(arm.ablated) == 1 else arm.name
    update = {"name": name if is_alone else f"{name}, {own}", "ablated": ablated}
    return arm.model_copy(update=update | {"version": checkout.version})


def _baseline_among_versions(sweep: Sweep, named: str) -> str:
    """Return the first arm that has this name, this version, or this name within its version."""
    for arm in sweep.layout.arms:
        ref = arm.version.ref if arm.version else ""
        own = arm.name.removeprefix(f"{ref}, ")
        if named in (arm.name, ref, own) or (len(arm.ablated) == 2 and own.endswith(f"={named}")):
            return arm.name
    names = [arm.name for arm in sweep.layout.arms]
    message = f'the baseline "{named}" is no arm. {suggest(named, names)}'
    raise sweep.loaded.places.error(message, "baseline")


def _resolve(
    request: Request, process: Callable[[str], HookProcess] | None, code: str = ""
) -> Sweep:
    """Resolve the spec with the code that `process` imports. `code` is a version's digest."""
    flags = {"settle.margin": request.settle, "budget": request.budget}
    given = [f"{key}={value}" for key, value in flags.items() if value is not None]
    loaded = load_spec(request.spec, [*request.overrides, *given], request.name, process)
    arms = list_arms(loaded.spec, loaded.places)
    baseline = arms[0].name if code else baseline_name(loaded.spec, arms, loaded.places)
    spaces = list_spaces(loaded, arms)
    if not code:  # the table names arms that only all versions together have
        check_table(loaded, spaces)
    if request.quick:
        spaces = scale_down(loaded, spaces)
    data_dir = _data_dir(request, loaded)
    try:
        return _fetch(request, loaded, spaces, baseline, data_dir, request.sample, code)
    except DataUnavailableError as error:
        if loaded.spec.offline != "sample":
            raise
        logger.warning("%s\nGoing on with the sample, as the spec says offline: sample.", error)
        return _fetch(request, loaded, spaces, baseline, None, sample=True, code=code)


def _stored_code(request: Request, name: str) -> HookProcess:
    return stored_code(request.folder(name))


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
    code: str,
) -> Sweep:
    loaded = spaces[0].loaded  # which --quick may have scaled down
    spec, by_id, identities, probes = loaded.spec, {}, {}, {}
    arms: dict[tuple[str, str], ArmLayout] = {}
    is_compared = len({space.arm.name for space in spaces}) > 1
    is_compared |= bool(code) and len(spec.versions) != 1
    for space in spaces:
        with blaming(loaded, space.arm):
            fetched = [loaded.trainable.fetch(probe, data_dir, sample) for probe in space.probes]
            identity = Identity.of(space, fetched, code)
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
