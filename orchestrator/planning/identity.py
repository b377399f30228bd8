"""All that makes two trials of a study comparable, apart from a user's own code."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, model_validator

from orchestrator.planning.inputs import map_paths, paths_in
from orchestrator.spec.config_spaces import ConfigSpace
from orchestrator.spec.model import Objective
from orchestrator.spec.ranges import Range
from trainables.command.reading import deciding_part
from trainables.contract import FetchedConfig
from trainables.digests import digest, path_digest
from trainables.errors import InputError
from trainables.trainable import Trainable

_FILE_DIGEST = re.compile(r'"#[0-9a-f]{32}"')


class Identity(BaseModel):
    """A new field needs a default that describes the studies stored without it."""

    version: int = 2
    trainable: str
    revision: int
    settings: dict[str, Any]  # the fixed ones that have an effect; a file stands as #<digest>
    search: dict[str, dict[str, Any]]
    files: list[str]  # of every input, also those that a searched key names
    seed: int
    objective: Objective
    sampler: str | None  # None with nothing to search
    pruner: str | None
    code: str = ""  # of a version. Other studies share the snapshot of their sweep.

    @model_validator(mode="after")
    def _without_side_metrics(self) -> "Identity":
        """A command's other scores can be read again from what its trials left."""
        self.trainable = deciding_part(self.trainable, self.objective.metric)
        return self

    @classmethod
    def of(cls, space: ConfigSpace, fetched: list[FetchedConfig], code: str = "") -> "Identity":
        spec, trainable = space.loaded.spec, space.loaded.trainable
        for path in (path for path in paths_in(fetched) if not path.exists()):
            raise InputError(f"{path} does not exist")
        settings = map_paths(space.fixed(fetched[0]), lambda path: f"#{path_digest(path)}")
        return cls(
            trainable=trainable.name,
            revision=trainable.revision(),
            settings=trainable.identity(settings),
            search={key: searched.written() for key, searched in space.ranges.items()},
            files=sorted({f"#{path_digest(path)}" for path in paths_in(fetched)}),
            seed=spec.seed,
            objective=spec.objective,
            sampler=spec.sampler if space.ranges else None,
            pruner=spec.pruner if space.ranges else None,
            code=code,
        )

    @classmethod
    def read(cls, stored: dict[str, Any], trainable: Trainable) -> "Identity":
        """Read a stored identity, without the default settings that older releases kept."""
        if stored.get("code"):  # another version has other hooks
            return cls.model_validate(stored)
        return cls.model_validate(stored | {"settings": trainable.identity(stored["settings"])})

    def key(self) -> str:
        return digest(self.model_dump(exclude=None if self.code else {"code"}))[:12]

    def spec_differences(self, new: "Identity") -> Iterator[str]:
        """Yield each field that differs, but for the code, the contents of files, and ranges that
        have only become wider."""
        wider = {
            key: searched
            for key, searched in new.search.items()
            if key in self.search and Range.read(searched).covers(Range.read(self.search[key]))
        }
        before = self.model_copy(update={"search": self.search | wider})._fields()
        after = new._fields()
        for name in (name for name in before | after if before.get(name) != after.get(name)):
            was, now = (fields.get(name, "at its default") for fields in (before, after))
            yield f"{name.lstrip()} was {was}, and is now {now}"

    def _fields(self) -> dict[str, str]:
        named = self.model_dump(include={"trainable", "seed", "objective", "sampler", "pruner"})
        named |= {f"search.{key}": searched for key, searched in self.search.items()}
        # The space keeps a setting called "seed" apart from the spec's.
        fields = self.settings | {f" {name}": value for name, value in named.items()}
        texts = {name: json.dumps(value, sort_keys=True) for name, value in fields.items()}
        return {name: _FILE_DIGEST.sub("a file", text) for name, text in texts.items()}
