"""The README's commands at toy size, run from an installed wheel in an empty folder."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
AT_TOY_SIZE = """
orchestrate() {
    case "$1 $2" in
    ui*) set -- ui --help ;;
    "sweep width.yaml") set -- "$@" --set trials=1 --set seeds=1 ;;
    plan* | sweep*)
        set -- "$@" --set base.model="$MODEL" --set trials=1 --set seeds=1 \
            --set base.max_train_rows=32 --set base.max_eval_rows=16 --set max_concurrent=1 ;;
    esac
    command orchestrate "$@"
}
"""


@pytest.fixture
def installed(tmp_path):
    """Variables for a new environment that has the wheel, and borrows only our dependencies."""
    python = tmp_path / "env" / "bin" / "python"
    venv.create(tmp_path / "env")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    subprocess.run([*pip, "--python", python, "install", "--no-deps", wheel], check=True)
    [packages] = (tmp_path / "env").glob("lib/*/site-packages")
    # A folder named in a .pth file has its own .pth files ignored, and so our editable install.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "PATH": path
    }


@pytest.mark.slow
def test_the_readme_works_from_a_wheel(installed, tmp_path, tiny_bert):
    folder = tmp_path / "empty"
    folder.mkdir()
    for name, numbers in [("train", range(30)), ("test", range(30, 35))]:
        rows = [f"Card {n} is lost.,card\nWhy a fee of {n} euros?,fee\n" for n in numbers]
        (folder / f"{name}.csv").write_text("text,category\n" + "".join(rows))
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    first, make, *blocks = re.findall(r"^```sh\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)
    main_job = re.search(r"runs: (orchestrate .*)", make)[1]
    assert main_job in (ROOT / "Makefile").read_text()
    (folder / "examples").mkdir()
    shutil.copy(ROOT / "examples" / "script.py", folder / "examples")
    where = "python -c 'import orchestrator; print(orchestrator.__file__)' > where"
    script = "\n".join([AT_TOY_SIZE, where, first, f"{main_job} --sample", *blocks])
    subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=installed | {"MODEL": tiny_bert}, check=True
    )

    assert (folder / "where").read_text().startswith(str(tmp_path / "env"))
    assert list(pd.read_csv(folder / "runs" / "width" / "ablation.csv").arm.unique()) == [4, 64]
    assert len(pd.read_csv(folder / "runs" / "pooling-sample" / "trials.csv")) == 10
    assert set(pd.read_csv(folder / "predictions.csv").prediction) <= {"card", "fee"}
