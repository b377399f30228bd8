"""Connects Hugging Face's Trainer to a sweep."""

import functools
import math
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from trainables.data.metrics import score
from trainables.reporting import session

WHOLE = "whole"  # a file in each checkpoint that was written to its end
SAVING_SHARE = 0.1  # of the time, at most, for checkpoints that the script did not ask for
TIMINGS = ("runtime", "samples_per_second", "steps_per_second", "model_preparation_time")


class TrainerCallback(transformers.TrainerCallback):
    """Add it to a Trainer's callbacks. Each evaluation in training becomes an update, an
    interrupted trial continues from its checkpoint, and training ends on the best weights.

    The first other labelled data set that the script then scores is heldout. For a script that
    scores none, give it as `heldout`.
    """

    def __init__(self, heldout: Any = None) -> None:
        self.heldout = heldout
        if session.current():
            _wrap_train()


@functools.cache
def _wrap_train() -> None:
    """Wrap `Trainer.train`. A callback is not given the trainer, and is first called when it is
    too late to resume."""
    train = transformers.Trainer.train

    @functools.wraps(train)
    def in_sweep(trainer: Any, resume_from_checkpoint: Any = None, *rest: Any, **named: Any) -> Any:
        ours = [c for c in trainer.callback_handler.callbacks if isinstance(c, TrainerCallback)]
        if not (ours and (current := session.current())):
            return train(trainer, resume_from_checkpoint, *rest, **named)
        return _Training(trainer, current).run(
            lambda last: train(trainer, last or resume_from_checkpoint, *rest, **named),
            ours[0].heldout,
        )

    transformers.Trainer.train = in_sweep


class _Training(transformers.TrainerCallback):
    def __init__(self, trainer: Any, current: session.Session) -> None:
        self.trainer, self.session = trainer, current
        self.folder = current.state
        self.folder.mkdir(parents=True, exist_ok=True)
        self.saves_itself = trainer.args.save_strategy != "no"
        self.saving_since = self.save_due = 0.0
        self.has_heldout = False

    def run(self, train: Callable[[str | None], Any], heldout: Any) -> Any:
        trainer, args = self.trainer, self.trainer.args
        own_folder, args.save_only_model = args.output_dir, False
        if not Path(own_folder).absolute().is_relative_to(self.session.out):
            args.output_dir = str(self.folder)  # or trials would overwrite each other's
        trainer.add_callback(self)
        try:
            result = train(next(map(str, self._checkpoints()[-1:]), None))
            if not self._scores() and trainer.eval_dataset is not None:
                trainer.evaluate()
        finally:
            args.output_dir = own_folder
            trainer.remove_callback(self)
        if self.session.phase == "replicate":
            trainer.accelerator.wait_for_everyone()
            if self._scores():
                trainer.model.load_state_dict(torch.load(self._best_file(), "cpu"))
            trainer.save_model(str(self.session.weights))
            self._watch_for_heldout()
            if heldout is not None:
                trainer.predict(heldout)
        return result

    def _checkpoints(self) -> list[Path]:
        folders = (
            f.parent for f in Path(self.trainer.args.output_dir).glob(f"checkpoint-*/{WHOLE}")
        )
        return sorted(folders, key=lambda folder: int(folder.name.rpartition("-")[2]))

    def _scores(self) -> dict[int, float]:
        """Return the objective by step, from Trainer's log, which a checkpoint restores."""
        key = f"eval_{self.session.metric}"
        return {log["step"]: log[key] for log in self.trainer.state.log_history if key in log}

    def _best_file(self) -> Path:
        scores, pick = self._scores(), max if self.session.mode == "max" else min
        return self.folder / f"best-{pick(scores, key=scores.__getitem__)}.pt"

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if "loss" in logs:
            self._report({"train/loss": logs["loss"]})

    def on_evaluate(
        self, args: Any, state: Any, control: Any, metrics: Any = None, **_: Any
    ) -> None:
        is_kept = self.session.phase == "replicate" and state.is_world_process_zero
        if is_kept and self._scores() and self._best_file().stem == f"best-{state.global_step}":
            torch.save(self.trainer.model.state_dict(), self._best_file())
        self._report({f"val/{name}": value for name, value in _named(metrics, "eval").items()})
        # Several processes must agree, so they cannot go by the clock.
        if not self.saves_itself and (args.world_size > 1 or time.monotonic() > self.save_due):
            control.should_save, self.saving_since = True, time.monotonic()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.trainer.accelerator.wait_for_everyone()
        if not state.is_world_process_zero:
            return
        Path(args.output_dir, f"checkpoint-{state.global_step}", WHOLE).touch()
        for older in [] if self.saves_itself else self._checkpoints()[:-1]:
            shutil.rmtree(older)
        for file in self.folder.glob("best-*.pt"):
            if not self._scores() or file != self._best_file():
                file.unlink()
        now = time.monotonic()
        self.save_due = now + (now - self.saving_since) / SAVING_SHARE

    def _report(self, metrics: dict[str, float]) -> None:
        state, args = self.trainer.state, self.trainer.args
        self.session.report(
            metrics
            | {
                "progress": state.global_step / max(state.max_steps, 1),
                "prunable": state.global_step > args.get_warmup_steps(state.max_steps),
                "epoch": state.epoch,
            }
        )

    def _watch_for_heldout(self) -> None:
        """Report the first unseen data set that is scored. `evaluate` and `predict` each ask for
        a loader, and hand it to `evaluation_loop`."""
        trainer, loop = self.trainer, self.trainer.evaluation_loop
        datasets: list[Any] = []

        def noting(get_loader: Callable[..., Any]) -> Callable[..., Any]:
            def get(*dataset: Any, **named: Any) -> Any:
                datasets[:] = [*dataset, *named.values()]
                # With persistent workers, Trainer would hand back the loader of its val rows.
                vars(trainer).pop("_eval_dataloaders", None)
                return get_loader(*dataset, **named)

            return get

        def score_and_report(*arguments: Any, **named: Any) -> Any:
            output = loop(*arguments, **named)
            metrics = _named(output.metrics, named.get("metric_key_prefix", "eval"))
            if metrics and not self.has_heldout and datasets and self._is_unseen(datasets[0]):
                self._report_heldout(output, metrics)
            return output

        trainer.get_eval_dataloader = noting(trainer.get_eval_dataloader)
        trainer.get_test_dataloader = noting(trainer.get_test_dataloader)
        trainer.evaluation_loop = score_and_report

    def _is_unseen(self, dataset: Any) -> bool:
        vals = self.trainer.eval_dataset
        seen = [self.trainer.train_dataset, *(vals.values() if isinstance(vals, dict) else [vals])]
        marks = [getattr(each, "_fingerprint", id(each)) for each in (dataset, *seen)]
        return dataset is not None and not isinstance(dataset, str) and marks[0] not in marks[1:]

    def _report_heldout(self, output: Any, metrics: dict[str, float]) -> None:
        self.has_heldout = True
        self.session.report({f"heldout/{name}": value for name, value in metrics.items()})
        outputs = output.predictions
        if isinstance(outputs, tuple | list):
            outputs = next(iter(outputs), None)  # a model may return nothing but its loss
        are_arrays = isinstance(output.label_ids, np.ndarray) and isinstance(outputs, np.ndarray)
        if not are_arrays or outputs.ndim not in (1, 2):
            return
        labels, outputs = output.label_ids.squeeze(), outputs.squeeze()
        if labels.ndim != 1:
            return
        of_classes = outputs.ndim == 2
        values = outputs.argmax(1) if of_classes else outputs
        scorers = ("accuracy", "macro_f1", "matthews") if of_classes else ("pearson", "spearman")
        names = getattr(getattr(self.trainer.model, "config", None), "id2label", None) or {}
        classes = [names[index] for index in sorted(names)] if of_classes else []
        # The script's names for its metrics are its own, so a scorer is known by its result.
        for name, value in metrics.items():
            likeliest = sorted(scorers, key=lambda scorer: scorer[-2:] not in name)
            for scorer in (
                s for s in likeliest if math.isclose(score(s, labels, values), value, abs_tol=1e-6)
            ):
                self.session.save_predictions(
                    name, values, scorer=scorer, labels=labels, classes=classes
                )
                break


def _named(metrics: dict[str, float], prefix: str) -> dict[str, float]:
    own = {
        key.removeprefix(f"{prefix}_"): v for key, v in metrics.items() if key.startswith(prefix)
    }
    return {name: value for name, value in own.items() if not name.endswith(TIMINGS)}
