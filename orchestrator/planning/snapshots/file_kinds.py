"""Tells code, prose, specs, logs and likely secrets apart."""

import re
from pathlib import Path

from ruamel.yaml import YAML, YAMLError

from orchestrator.planning.snapshots.names import base, parent, suffix
from orchestrator.spec.model import Spec
from trainables.project_files import SOURCE_SUFFIXES

CODE_SUFFIXES = SOURCE_SUFFIXES | {".pyx", ".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".rs", ".go"}
SETTINGS_SUFFIXES = {".yaml", ".yml", ".toml", ".gin", ".ini", ".cfg", ".jsonnet"}
# What editors and other tools leave behind. No trial gets these.
_TOOL_FILES = re.compile(
    r"\.git|__pycache__|\.(idea|vscode|hypothesis|ipynb_checkpoints|DS_Store)"
    r"|\.(mypy|ruff|pytest)_cache|\.coverage|\.nfs\w+|\..*\.sw.|.*~|\.?#.*|nohup\.out|slurm-.*\.(out|err)"
)
_LOG = re.compile(r".*\.(log|out|err|pid)|.*\.[oe]\d+")
_SECRET = re.compile(
    r"(^|/)(\.(?!gitignore$)|id_(rsa|ed25519)$|(secret|credential|token)s?(\.\w+)?$)|\.(pem|key|env)$"
)
_PROSE = re.compile(
    r".*\.(md|markdown|rst|ipynb|tex|bib|pdf|docx|pptx|odt)|\.git(ignore|attributes)"
    r"|(readme|licen[cs]e|notice|authors|notes|todo|changelog|changes|citation)(\.(txt|cff))?",
    re.IGNORECASE,
)
_PICTURE = re.compile(r".*\.(png|jpe?g|gif|svg|html)")
_PROSE_FOLDERS = {"figures", "figs", "notebooks", "paper", "plots", ".github"}
# One of these makes a spec of a YAML file that has no other keys than a spec may have.
_SPEC_KEYS = {"command": str | list, "trainable": str} | dict.fromkeys(
    ("ablate", "arms", "search", "table"), dict
)
_MAY_BE_SPEC = re.compile(rb"""\b(command|trainable|ablate|arms|search|table|extends)["']?\s*:""")


def is_source(name: str) -> bool:
    return suffix(name) in CODE_SUFFIXES or suffix(name) in SETTINGS_SUFFIXES


def is_tool_file(name: str) -> bool:
    return any(map(_TOOL_FILES.fullmatch, name.split("/")))


def may_be_secret(name: str) -> bool:
    return bool(_SECRET.search(name))


def is_log(name: str) -> bool:
    return bool(_LOG.fullmatch(name))


def is_prose(name: str, *, by_type: bool = True) -> bool:
    """Return whether a file is for people to read, so that a change to it stops nothing. Without
    `by_type`, it is not enough that the file is a document."""
    if by_type and (
        _PROSE.fullmatch(base(name)) or (_PICTURE.fullmatch(name) and not parent(name))
    ):
        return True
    top = name.partition("/")[0]
    is_manual = top in ("doc", "docs") and (by_type or "/_build" in name)
    is_for_readers = (is_manual or top in _PROSE_FOLDERS) and not name.endswith(".py")
    return is_for_readers or is_log(name) or name.endswith(".ipynb")


def is_spec(folder: Path, name: str, depth: int = 0) -> bool:
    """Return whether a file describes a sweep, and so is no part of the code."""
    if not name.endswith((".yaml", ".yml")):
        return False
    file = folder / name
    try:
        text = file.read_bytes() if file.stat().st_size < 2**20 else b""
        document = YAML(typ="safe").load(text) if _MAY_BE_SPEC.search(text) else None
    except (OSError, YAMLError, ValueError, RecursionError):
        return False
    if not isinstance(document, dict) or document.keys() - {*Spec.model_fields, "extends"}:
        return False
    extended = str(document.get("extends"))
    is_marked = any(isinstance(document.get(key), kind) for key, kind in _SPEC_KEYS.items())
    return is_marked or (depth < 10 and is_spec(file.parent, extended, depth + 1))
