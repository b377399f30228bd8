"""pyproject.toml names what the code imports, and nothing else."""

import ast
import functools
import importlib.metadata
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PRODUCT, DEVELOPMENT = ["orchestrator", "trainables"], ["benchmarks", "examples", "tests"]
NAMED_ONLY_FOR_A_BOUND = {"sqlalchemy"}

providers = functools.cache(importlib.metadata.packages_distributions)


def requirements(lines):
    return {canonicalize_name(each.name): each for each in map(Requirement, lines)}


def imports(folders):
    """The top-level names of other people's packages."""
    modules = set()
    for file in (file for folder in folders for file in (ROOT / folder).rglob("*.py")):
        beside = {path.stem for path in file.parent.iterdir()} if folders != PRODUCT else set()
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names} - beside
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules |= {node.module.partition(".")[0]} - beside
    return modules - sys.stdlib_module_names - {*PRODUCT, *DEVELOPMENT}


def packages(module):
    """A package that is not installed is taken to be named like its module."""
    return set(map(canonicalize_name, providers().get(module, [module])))


def test_the_product_declares_exactly_what_it_imports():
    declared, modules = requirements(PROJECT["dependencies"]).keys(), imports(PRODUCT)
    assert [module for module in modules if not packages(module) & declared] == []
    assert declared - set().union(*map(packages, modules)) == NAMED_ONLY_FOR_A_BOUND


def test_what_tests_and_benchmarks_import_is_declared():
    extras = [line for lines in PROJECT["optional-dependencies"].values() for line in lines]
    declared = requirements(PROJECT["dependencies"] + extras).keys()
    assert [module for module in imports(DEVELOPMENT) if not packages(module) & declared] == []


def test_every_dependency_has_a_tested_version_within_its_range():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    tested = requirements(line for line in lines if not line.startswith("#"))
    for name, wanted in requirements(PROJECT["dependencies"]).items():
        assert name in tested, f"add {name} to constraints.txt"
        [pin] = tested[name].specifier
        assert pin.version in wanted.specifier, name
