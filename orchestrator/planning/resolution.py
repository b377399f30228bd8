"""From a spec to a sweep that can run: inputs fetched, and each study given its identity."""

import logging
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.ledger.records import ArmLayout, Layout, StudyLayout
from orchestrator.planning.inputs import map_paths, paths_in, source_files
from orchestrator.spec.arms import baseline_name, list_arms
from orchestrator.spec.load import LoadedSpec, load_spec
from orchestrator.spec.studies import Study, blaming, list_studies, scale_down
from trainables.digests import digest, path_digest
from trainables.errors import DataUnavailableError, InputError
from trainables.keys import Config, flatten, is_within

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

    def command(self, folder: Path, sample: bool) -> str:
        stored = not isinstance(self.spec, Path)  # a mapping can only be rerun from its copy
        words = ["orchestrate", "sweep", str(folder / "spec.yaml" if stored else self.spec)]
        words += ["--name", self.name] if self.name else []
        words += ["--data-dir", str(self.data_dir)] if self.data_dir and not sample else []
        words += ["--sample"] * sample + ["--quick"] * self.quick
        return shlex.join(words + [word for each in self.overrides for word in ("--set", each)])


@dataclass(frozen=True)
class Sweep:
    loaded: LoadedSpec
    folder: Path
    data_dir: Path | None
    sample: bool
    layout: Layout
    studies: dict[str, Study]  # by id
    identities: dict[str, Config]  # by id: all that makes its trials comparable
    probes: dict[str, list[Config]]  # by id: fetched configs that stand for its space

    def config(self, study_id: str, params: Config) -> Config:
        """What the trainable receives."""
        checked = self.studies[study_id].config(params)
        return self.loaded.trainable.fetch(checked, self.data_dir, self.sample)

    def input_digests(self) -> dict[Path, str]:
        paths = [*paths_in(self.all_probes()), *source_files(self.loaded.trainable).values()]
        return {path: path_digest(path) for path in paths}

    def all_probes(self) -> list[Config]:
        return [probe for probes in self.probes.values() for probe in probes]


def resolve(request: Request) -> Sweep:
    """Finds every mistake that can be found without training. Starts nothing, and writes nothing
    but downloads."""
    loaded = load_spec(request.spec, request.overrides, request.name)
    arms = list_arms(loaded.spec, loaded.places)
    baseline = baseline_name(loaded.spec, arms, loaded.places)
    studies = list_studies(loaded, arms)
    if request.quick:
        studies = scale_down(loaded, studies)
    data_dir = _data_dir(request, loaded)
    try:
        return _fetch(request, loaded, studies, baseline, data_dir, request.sample)
    except DataUnavailableError as error:
        if loaded.spec.offline != "sample":
            raise
        logger.warning("%s\nGoing on with the sample, as the spec says offline: sample.", error)
        return _fetch(request, loaded, studies, baseline, None, sample=True)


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
    studies: list[Study],
    baseline: str,
    data_dir: Path | None,
    sample: bool,
) -> Sweep:
    spec, code = studies[0].loaded.spec, source_files(loaded.trainable)  # its budget may be quick's
    by_id, identities, probes = {}, {}, {}
    arms: dict[str, ArmLayout] = {}
    for study in studies:
        with blaming(loaded, study.arm):
            fetched = [loaded.trainable.fetch(probe, data_dir, sample) for probe in study.probes]
            identity = _identity(study, fetched, code)
        study_id = digest(identity)[:12]
        by_id[study_id], identities[study_id], probes[study_id] = study, identity, fetched
        arms.setdefault(study.arm.name, _arm_layout(study)).studies.append(
            _study_layout(study_id, study)
        )
    name = spec.name + "-sample" * sample + "-quick" * request.quick
    folder = request.out.expanduser() / name
    layout = Layout(
        name=name,
        arms=list(arms.values()),
        baseline=baseline,
        notices=[SAMPLE_NOTICE] * sample + [QUICK_NOTICE] * request.quick,
        command=request.command(folder, sample),
        **spec.model_dump(
            include={"objective", "seeds", "design", "sampler", "pruner", "references"}
        ),
    )
    return Sweep(loaded, folder, data_dir, sample, layout, by_id, identities, probes)


def _fixed(study: Study, config: Config) -> Config:
    varying = [*study.space, *study.unused]
    return {key: value for key, value in flatten(config).items() if not is_within(key, varying)}


def _identity(study: Study, fetched: list[Config], code: dict[str, Path]) -> Config:
    """Stored sweeps are found again by the hash of this, so its form must never change."""
    spec, trainable = study.loaded.spec, study.loaded.trainable
    # A lone file may be renamed, but within a package only the name tells two modules apart.
    name = f"{trainable.module.partition('.')[2]}:{trainable.function}"
    for path in (path for path in paths_in(fetched) if not path.exists()):
        raise InputError(f"{path} does not exist")
    identity = map_paths(_fixed(study, fetched[0]), lambda path: f"#{path_digest(path)}")
    identity |= {f"(search) {key}": searched.written() for key, searched in study.space.items()}
    identity |= {
        "(files)": sorted({f"#{path_digest(path)}" for path in paths_in(fetched)}),
        "(trainable)": [name, *sorted(map(digest, code.values()))],
        "(seed)": spec.seed,
        "(objective)": spec.objective.model_dump(),
    }
    return identity | ({"(sampler)": spec.sampler, "(pruner)": spec.pruner} if study.space else {})


def _arm_layout(study: Study) -> ArmLayout:
    arm = study.arm
    settings = flatten(arm.settings) if study.part else _fixed(study, study.probes[0])
    return ArmLayout(name=arm.name, ablated=arm.ablated, settings=settings, studies=[])


def _study_layout(study_id: str, study: Study) -> StudyLayout:
    return StudyLayout(
        id=study_id,
        part=study.part,
        space={key: searched.written() for key, searched in study.space.items()},
        budget=study.budget,
        settings=_fixed(study, study.probes[0]),
        written=study.arm.settings,
    )
