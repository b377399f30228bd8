import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainables.data import splits
from trainables.data.declaration import check_task
from trainables.data.sources import fetch_task
from trainables.data.tasks import load_task
from trainables.errors import InputError

ROWS = [[f"text {at}", "aab"[at % 3], f"Author {at // 4}"] for at in range(120)]


def fetched(folder, keys=(), **files):
    for role, rows in files.items():
        with (folder / f"{role}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["text", "label", "author"], *rows])
    task = {"name": "own", "text": "text", "label": "label"} | {r: f"{r}.csv" for r in files}
    return fetch_task(check_task(task | dict(keys), folder), None, sample=False)


def folds(task, count=5):
    return [load_task(task, fold=(fold + 1, count)) for fold in range(count)]


def test_every_row_is_scored_once_by_a_model_that_never_met_its_group_or_twin(tmp_path):
    dev = [["TEXT  7", "a", "Someone"], *ROWS[90:]]
    tasks = folds(fetched(tmp_path, {"group": "author"}, train=ROWS[:90], dev=dev))
    author = {text: name for text, _, name in ROWS} | {"TEXT  7": "Author 1"}
    assert sorted(text for task in tasks for text in task.heldout.texts[0]) == sorted(author)
    for task in tasks:
        sides = [{author[t] for t in s.texts[0]} for s in (task.train, task.val, task.heldout)]
        assert sum(map(len, sides)) == len(set().union(*sides)) == 30


def test_folds_ignore_the_order_of_the_file_and_choose_on_different_rows(tmp_path):
    tasks = folds(fetched(tmp_path, train=ROWS))
    again = folds(fetched(tmp_path, train=ROWS[::-1]))
    assert [task.val.texts for task in tasks] == [task.val.texts for task in again]
    assert {(len(t.train), len(t.val), len(t.heldout)) for t in tasks} == {(84, 12, 24)}
    assert len({text for task in tasks for text in task.val.texts[0]}) > 40


@given(st.lists(st.integers(0, 4), min_size=10, max_size=60), st.integers(2, 10))
def test_folds_differ_by_at_most_a_row_in_each_class_and_in_all(strata, count):
    strata = np.array(strata)
    fold_of = splits.deal(strata, np.arange(len(strata), dtype=np.uint64), count)
    for rows in (fold_of, *(fold_of[strata == each] for each in set(strata))):
        assert np.ptp(np.bincount(rows, minlength=count)) <= 1


def test_a_test_file_stays_out_of_the_folds(tmp_path, caplog):
    tasks = folds(fetched(tmp_path, train=ROWS[:90], test=ROWS[90:]))
    assert len(tasks[0].pool[0][0]) == 90 and "stays sealed" in caplog.text


def test_more_folds_than_groups_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"too few .* for 5 folds"):
        folds(fetched(tmp_path, {"group": "author"}, train=ROWS[:16]))


def test_groups_that_look_alike_and_copied_rows_are_named(tmp_path, caplog):
    train = [*ROWS[:90], ["one more", "a", "author 3"]]
    load_task(fetched(tmp_path, {"group": "author"}, train=train, dev=ROWS[:9], test=ROWS[92:]))
    assert 'train.csv:92: the group "author 3" looks like "Author 3"' in caplog.text
    assert "dev.csv: 9 of its 9 rows" in caplog.text and "test.csv" not in caplog.text
