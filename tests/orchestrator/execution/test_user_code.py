"""Ordinary habits of training code."""

import sys

import pytest

import orchestrator
from orchestrator import InputError, SweepError
from orchestrator.ledger.database import Ledger


def yielding(score):
    return (
        f"def train(config, seed):\n    s = {score}\n    yield {{'score': s, 'heldout/score': s}}\n"
    )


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


@pytest.mark.parametrize(("reuse", "scores"), [(None, [1, 0]), (True, [1, 1])])
def test_a_module_starts_afresh_for_each_trial_unless_it_is_reused(sweep, reuse, scores):
    code = "STATE = {'x': 0}\n" + yielding("STATE.update(config) or STATE['x']")
    assert [t.objective for t in sweep(code, arms={"a": {"x": 1}, "b": {}}, reuse=reuse)] == scores


@pytest.mark.slow
def test_torch_is_seeded_whenever_it_is_imported(sweep):
    draws = "__import__('torch').rand(()).item() + __import__('numpy').random.rand()"
    a, b, other_a, other_b = sweep(yielding(draws), ablate={"ignored": [1, 2]}, seeds=2)
    assert a.objective == b.objective != other_a.objective == other_b.objective


def test_a_library_is_loaded_in_advance_unless_a_variable_was_set_before_it(sweep, project):
    loads = "import sys\nLOADED = 'scipy' in sys.modules\n{}\nimport scipy\n" + yielding(
        "LOADED"
    ).replace("{", "{{").replace("}", "}}")
    assert [t.objective for t in sweep(loads.format(""), seeds=2)] == [0, 1]
    project.sweep_folder.rename("earlier")
    setting = "import os; os.environ['SOME_THREADS'] = '1'"
    assert [t.objective for t in sweep(loads.format(setting), seeds=2)] == [0, 0]


@pytest.mark.slow
def test_an_mlflow_run_that_is_left_open_ends_with_its_trial(sweep, project):
    from orchestrator.tracking.store import local_database

    (store := project.folder.parent / "store").mkdir()
    code = f"import mlflow\nURI = {local_database(store)!r}\n"
    code += yielding("mlflow.set_tracking_uri(URI) or mlflow.log_param('seed', seed)")
    assert [trial.state for trial in sweep(code, seeds=2)] == ["complete"] * 2


def test_a_pool_of_forked_processes_can_be_terminated(sweep):
    code = """
import multiprocessing, signal
def train(config, seed):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        yield {"score": pool.apply(signal.getsignal, [signal.SIGTERM]) == signal.SIG_DFL}
"""
    assert [trial.objective for trial in sweep(code, seeds=2)] == [1, 1]


@pytest.mark.parametrize(
    "body",
    [
        "return {'val/score': 0.8, 'heldout/score': 0.78}",
        "return {'val': {'score': 0.8}, 'heldout': {'score': 0.78}}",
        "yield from ({'val/score': v} for v in (0.5, 0.8, 0.7)); yield {'heldout/score': 0.78}",
        "yield {'val/score': 0.8}; yield {'heldout/score': 0.78, 'final': True}",
        "yield {'val/score': 0.8}; return {'heldout/score': 0.78}",
        "yield {'val/score': 0.8, 'heldout/score': 0.78}; raise SystemExit(0)",
        "report({'val/score': 0.8}); report({'heldout/score': 0.78})",
        "yield {'val/score': 0.8, 'heldout/score': 0.78, 'val/precision': float('nan'), "
        "'grad_norm': float('inf'), 'val/f1': [0.5, 0.7], 'loss_scale': float('inf')}",
    ],
)
def test_the_usual_shapes_of_training_code_give_the_same_result(sweep, body):
    code = f"from trainables.reporting import report\ndef train(config, seed):\n    {body}"
    [trial] = sweep(code, reuse=True)
    assert (trial.state, trial.metrics) == ("complete", {"val/score": 0.8, "heldout/score": 0.78})


def test_a_loss_that_is_not_finite_ends_the_trial(sweep):
    [trial] = sweep("def train(config, seed): yield {'score': 1, 'train/loss': 1e999}")
    assert (trial.state, trial.error) == ("diverged", "train/loss is inf")


def test_predictions_and_weights_of_the_best_epoch_survive_a_crash(sweep, project):
    code = """
import os
def train(config, seed, trial):
    for epoch in [2] if trial.checkpoint else [1, 2]:
        if epoch == 1:
            trial.save_predictions("score", [1, 0, 1, 1])
            (trial.new_weights() / "model").write_text("first")
        elif not trial.checkpoint:
            os.kill(os.getpid(), 9)
        trial.new_checkpoint()
        yield {"val/score": 1 / epoch, "heldout/score": 0.75 / epoch}
"""
    assert [trial.steps for trial in sweep(code, seeds=2)] == [2, 2]
    assert list(orchestrator.load(project.sweep_folder).ablation.noise) == ["seeds+examples"]
    assert (project.sweep_folder / "weights" / "1" / "model").read_text() == "first"


@pytest.mark.parametrize(
    ("fault", "limit", "words"),
    [("ctypes.string_at(0)", None, "signal 11 (Segm"), ("time.sleep(600)", 4, "trial_time_limit")],
)
def test_a_crash_or_a_timeout_leaves_the_output_and_the_stack(sweep, project, fault, limit, words):
    code = f"import ctypes, time\ndef train(config, seed):\n    print('last words')\n    {fault}"
    [trial] = sweep(code, trial_time_limit=limit)
    log = (project.sweep_folder / "logs" / "1.log").read_text()
    assert trial.state == "failed"
    assert words in trial.error
    assert "memory" not in trial.error
    assert "last words" in log
    assert 'train.py", line 4 in train' in log


def test_many_updates_all_arrive_in_order(sweep, project):
    [trial] = sweep("def train(config, seed): yield from ({'score': n} for n in range(20_000))")
    with Ledger(project.sweep_folder) as ledger:
        assert [update["val/score"] for _, update in ledger.updates(trial.id)] == [*range(20_000)]


@pytest.mark.parametrize(
    ("reference", "source"),
    [
        ("../src/fit.py:train", "from src.net import X"),
        ("../src/fit.py:train", "from .net import X"),
        ("../src/fit.py:train", "from net import X"),
        ("../src/fit.py:train", "X = int(open('data/x.txt').read())"),
        ("src.fit:train", "from src.net import X"),
    ],
)
def test_code_beside_a_configs_folder_is_imported_as_python_m_would(
    sweep, project, reference, source
):
    files = {"src/__init__.py": "", "src/net.py": "X = 3", "data/x.txt": "3", "configs/a": ""}
    project.spec_file = project.folder / "configs" / "toy.yaml"
    [trial] = sweep(files=files | {"src/fit.py": f"{source}\n{yielding('X')}"}, trainable=reference)
    assert trial.objective == 3
    project.spec_file = project.sweep_folder / "spec.yaml"
    assert project.drive() == [trial]


@pytest.mark.parametrize(
    "code", ["import argparse; argparse.ArgumentParser().parse_args()", "def train(): ..."]
)
def test_a_script_is_told_apart_from_a_trainable(sweep, code):
    with pytest.raises(InputError, match=r"train\.py.*command:"):
        sweep(code)


def test_a_function_that_parses_the_command_line_fails_rather_than_use_its_defaults(sweep):
    code = "import argparse\n" + yielding("len(vars(argparse.ArgumentParser().parse_args()))")
    with pytest.raises(SweepError, match="command:"):
        sweep(code, seeds=4, reuse=True)
