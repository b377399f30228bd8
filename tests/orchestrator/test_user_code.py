"""Ordinary habits of training code."""

import json
import sys

import pytest

from orchestrator import InputError


@pytest.fixture
def sweep(project):
    def run(code, files=(), **spec):
        for name, text in {"train.py": code, **dict(files)}.items():
            (project.folder / name).parent.mkdir(exist_ok=True)
            (project.folder / name).write_text(text)
        usual = {"trainable": "train.py:train", "objective": {"metric": "score"}, "seeds": 1}
        project.spec_file.write_text(json.dumps(usual | spec))
        return project.drive()

    return run


@pytest.mark.parametrize(
    "parameters", ['device="cpu"', '*, device="cpu", **more', 'device="cpu", trial=None']
)
def test_a_parameter_with_a_default_is_left_alone(sweep, parameters):
    [trial] = sweep(f"def train(config, seed, {parameters}): yield {{'score': device == 'cpu'}}")
    assert trial.objective == 1


def test_what_is_only_named_like_a_hook_is_left_alone(sweep, caplog):
    code = "train_paths = ['a']\ndef train_metrics(model, rows): ...\n"
    assert sweep(code + "def train(config, seed): yield {'score': 1}")[0].state == "complete"
    assert "train_metrics is not used as a hook" in caplog.text


def test_a_function_that_is_taken_for_a_hook_is_named(sweep):
    with pytest.raises(InputError, match=r"train_metrics was called as a hook.*rename it"):
        sweep("def train_metrics(model): model.eval()\ndef train(config, seed): yield {}")


def test_null_reaches_a_trainable_without_a_check_hook_as_none(sweep):
    code = "def train(config, seed): yield {'score': config['decay'] is None}"
    assert [t.objective for t in sweep(code, ablate={"decay": [None, "cosine"]})] == [1, 0]


def test_files_beside_the_trainable_may_have_any_name(sweep, project):
    files = {"reports.py": "SCORE = 0.5", "optuna.py": "raise ImportError"}
    code = "import reports\ndef train(config, seed): yield {'score': reports.SCORE}"
    assert sweep(code, files)[0].objective == 0.5
    assert str(project.folder) not in sys.path
