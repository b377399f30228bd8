import itertools
import json
import shutil
import textwrap
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator.spec.shipped import shipped_specs
from trainables.errors import InputError, suggest


def specs(
    name: Annotated[str | None, Argument(help="One of them, to print or to copy")] = None,
    to: Annotated[Path | None, Option(help="Copy it to this new file, or into this folder")] = None,
) -> None:
    """List the shipped specs, or print or copy one."""
    shipped = shipped_specs()
    if name is None:
        if to:
            raise InputError("--to needs the name of the spec to copy.")
        for listed, file in shipped.items():
            print(listed, textwrap.indent(textwrap.fill(_question(file), 76), "    "), sep="\n")
        return
    spellings = (name, f"search_spaces/{name}", f"search_spaces/{name}.yaml")
    found = next((shipped[each] for each in spellings if each in shipped), None)
    if found is None:
        raise InputError(f'no shipped spec is called "{name}". {suggest(spellings[1], shipped)}')
    if to is None:
        print(found.read_text(encoding="utf-8"), end="")
        return
    target = to / found.name if to.is_dir() else to
    if target.exists():
        raise InputError(f"{target} exists. Give --to a new name.")
    shutil.copyfile(found, target)
    print(target)


def _question(file: Path) -> str:
    lines = file.read_text(encoding="utf-8").splitlines()
    opening = itertools.takewhile(lambda line: line.startswith("# ") and "Cost:" not in line, lines)
    return " ".join(line[2:] for line in opening)


def schema() -> None:
    """Print the JSON Schema of a spec, for an editor."""
    from orchestrator.spec.schema import spec_schema

    print(json.dumps(spec_schema(), indent=2))
