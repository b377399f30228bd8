import re
import shlex
from pathlib import Path

import pytest
import typer
from ruamel.yaml import YAML

from orchestrator.cli import app
from orchestrator.spec.model import Spec

ROOT = Path(__file__).parents[1]
COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        file = page.parent / target
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_has_every_key_command_and_flag_of_sweep():
    keys, commands = ((ROOT / "docs" / name).read_text() for name in ("spec.md", "commands.md"))
    flags = [flag for p in COMMANDS["sweep"].params for flag in p.opts if flag.startswith("--")]
    assert [key for key in Spec.model_fields if f"| `{key}`" not in keys] == []
    assert [word for word in [*COMMANDS, *flags] if f"| `{word}" not in commands] == []


def test_every_hook_is_listed():
    page = (ROOT / "docs" / "trainables.md").read_text()
    hooks = re.findall(r"def (train_\w+)", (ROOT / "trainables" / "hooks.py").read_text())
    assert sorted(re.findall(r"^\| `(train_\w+)", page, re.MULTILINE)) == sorted(hooks)


def test_the_kuberay_recipe_runs_a_command_that_we_accept():
    job = YAML(typ="safe").load(ROOT / "docs/recipes/kuberay.yaml")["spec"]
    flags = parsed(shlex.split(job["entrypoint"])[1:])
    [head] = job["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"]
    assert (ROOT / flags["spec"]).exists()
    assert Path(flags["out"]).is_relative_to(head["volumeMounts"][0]["mountPath"])


def parsed(words):
    return COMMANDS[words[0]].make_context(words[0], words[1:]).params
