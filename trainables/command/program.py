"""A command behind the interface of a trainable function."""

import itertools
import json
import os
import re
import shlex
import shutil
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from trainables.command.arguments import (
    SUPPLIED,
    arguments,
    doubts,
    fill,
    placeholders,
    split,
    unnamed,
)
from trainables.command.reading import check_read
from trainables.command.running import Run, search_path
from trainables.contract import FetchedConfig
from trainables.errors import InputError
from trainables.keys import Config, flatten
from trainables.project_files import SOURCE_SUFFIXES, is_installed, named_paths, python_files
from trainables.redirect import Redirect
from trainables.reporting import session
from trainables.trainable import Trainable
from trainables.trial import Trial
from trainables.updates import Update


@dataclass(frozen=True)
class Program(Trainable):
    words: tuple[str, ...] = ()
    read: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(
        cls, command: str | Sequence[Any], read: Mapping[str, Any], folders: Sequence[Path]
    ) -> "Program":
        """It runs in the first of the folders in which it names a file, or else in the first."""
        words = split(command)
        check_read(read)
        folder = next((each for each in folders if _named_files(words, each)), folders[0])
        named = _named_files(words, folder)
        sources = [f for f in named if f.suffix in SOURCE_SUFFIXES or os.access(f, os.X_OK)]
        program = words[0] if "/" not in words[0] else str(folder / words[0])
        if "{" not in program and not shutil.which(program, path=search_path()):
            advice = "To set a variable, start with env." if "=" in program else ""
            raise InputError(
                f'"{words[0]}" is not a program that can be run from {folder}. {advice}'.strip()
            )
        for word in words[1:2] if not named else ():
            if re.fullmatch(r"[\w./-]+", word) and Path(word).suffix in SOURCE_SUFFIXES:
                raise InputError(f"the command runs in {folder}, which has no {word}. Set workdir.")
        roots = tuple(dict.fromkeys([folder, *(file.parent for file in sources)]))
        return cls("", "command", roots, folder, tuple(sources), words=words, read=read)

    @property
    def name(self) -> str:
        read = [json.dumps(self.read, sort_keys=True)] if self.read else []
        return " ".join([shlex.join(self.words), *read])

    @property
    def entry_file(self) -> None:
        return None

    def hook(self, name: str) -> bool:
        return False

    def redirected(self, redirect: Redirect) -> Self:
        read = {
            name: source | {"file": redirect.text(source["file"])}
            for name, source in self.read.items()
            if isinstance(source, dict) and "file" in source
        }
        words = redirect.value(self.words)
        return replace(super().redirected(redirect), words=words, read={**self.read, **read})

    def check(self, config: Any, folder: Path) -> Any:
        for key in (key for key in SUPPLIED if key in config and key in placeholders(self.words)):
            raise InputError(f'{{{key}}} is given by the sweep, so no setting can be "{key}".', key)
        supplied = dict.fromkeys(SUPPLIED, "")
        files = [s["file"] for s in self.read.values() if isinstance(s, dict) and "file" in s]
        for word in [
            *arguments(self.words, config, supplied),
            *(fill(f, config, supplied) for f in files),
        ]:
            if "\0" in word:
                raise InputError("an argument of a command cannot hold a NUL character.")
        return config

    def unused(self, config: Any) -> dict[str, str]:
        if {"config", "args", "overrides"} & set(placeholders(self.words)):
            return {}
        rest = unnamed(self.words, config)
        has_flags = "flags" in placeholders(self.words)
        left = (key for key in rest if not (has_flags and isinstance(rest[key], bool)))
        return {key: f"the command has neither {{{key}}} nor {{args}}" for key in left}

    def takes_seed(self, configs: Sequence[Config]) -> bool:
        is_set = all("{seed}" in flatten(config).values() for config in configs)
        return is_set or "seed" in placeholders(self.words)

    def warnings(self, configs: Sequence[Config]) -> list[str]:
        found = []
        if not self.takes_seed(configs):
            found.append(
                "The command has no {seed}, so it never gets one. Its replicates are either all "
                "alike or not paired across arms, and cannot be repeated."
            )
        blank = dict.fromkeys(SUPPLIED, "")
        passed = {tuple(arguments(self.words, config, blank)) for config in configs}
        tops = {file.parent for file in self.code} or {self.folder}
        scripts = sorted({file for top in tops for file in python_files(top)})
        sources = {os.path.relpath(f, self.folder): f.read_text(errors="replace") for f in scripts}
        return [*found, *doubts(passed, sources)]

    def possible_inputs(self, config: Config) -> list[Path]:
        named = named_paths([word.rpartition("=")[2] for word in self.words], self.folder)
        return [*super().possible_inputs(config), *named]

    def run(self, config: FetchedConfig, seed: int, trial: Trial) -> Generator[Update, None, None]:
        """Updates go through the session, which also knows those of an interrupted run."""
        current = session.current()
        assert current
        Run(self.read, current, trial.written).run(self.words, config, seed)
        yield from ()


def _named_files(words: Sequence[str], folder: Path) -> list[Path]:
    modules = [word.replace(".", "/") for flag, word in itertools.pairwise(words) if flag == "-m"]
    names = [*words, *(module + end for module in modules for end in (".py", "/__main__.py"))]
    found = (path for path in named_paths(names, folder) if path.is_file())
    return [
        path
        for path in found
        if not is_installed(str(path)) and (path.suffix or path.is_relative_to(folder))
    ]
