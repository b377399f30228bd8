import csv
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainables.data import examples, splits
from trainables.data.course import BUILT_IN
from trainables.data.declaration import check_task
from trainables.data.sources import fetch_task
from trainables.data.tasks import load_task, load_triplets
from trainables.digests import digest
from trainables.errors import InputError


def numbered(labels, word="text"):
    return [[f"{word} {at}", label] for at, label in enumerate(labels)]


def pairs(labels):
    return [[f"left {at}", f"right {at}", label] for at, label in enumerate(labels)]


def sides(task):
    return task.train, task.val, task.heldout


def contents(task):
    return [(split.texts, split.labels.tolist()) for split in sides(task)]


def total(task):
    return sum(map(len, sides(task)))


SKEWED = numbered(["a"] * 140 + ["b"] * 40 + ["c"] * 20)
SIMILARITY = {"kind": "similarity", "header": ("x", "y", "label"), "text": ["x", "y"]}


@pytest.fixture
def load(tmp_path):
    def load(train, *, header=("text", "label"), caps=(None, None), val="split", **keys):
        task = {"name": "own", "text": "text", "label": "label", "train": train, **keys}
        for role in {"train", "dev", "test"} & task.keys():
            with (tmp_path / f"{role}.csv").open("w", newline="", encoding="utf-8") as file:
                csv.writer(file, delimiter=";").writerows(
                    [header[: len(task[role][0])], *task[role]]
                )
            task[role] = f"{role}.csv"
        return load_task(fetch_task(check_task(task, tmp_path), None, False), val, *caps)

    return load


@pytest.mark.parametrize(
    ("name", "train_file", "dev_file", "val_digest"),
    [
        ("sst", 8544, 1101, "d62460fabaf7"),
        ("cfimdb", 1707, 245, "0ad277059ebf"),
        ("sts", 6040, 863, "03b5869eb7b9"),
    ],
)
def test_built_in_splits_never_change(public_data, name, train_file, dev_file, val_digest):
    task = load_task(fetch_task(check_task(name, public_data), public_data / "cs224n", False))
    assert (len(task.train) + len(task.val), len(task.heldout)) == (train_file, dev_file)
    assert len(task.val) == round(train_file / 10)
    assert digest([task.val.texts, task.val.labels.tolist()]).startswith(val_digest)


def test_quoras_two_unlabelled_rows_are_counted(public_data):
    task = load_task(fetch_task(check_task("quora", public_data), public_data / "cs224n", False))
    assert (len(task.heldout), task.facts["unlabelled_rows"]) == (20212, 2)
    assert task.classes == ("0", "1")


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_sample_loads_as_each_built_in_task(tmp_path, name):
    checked = check_task(name, tmp_path)
    task = load_task(fetch_task(checked, None, sample=True))
    assert (task.pair, bool(task.classes)) == (checked["pair"], name != "sts")
    assert min(map(len, sides(task))) >= 10


def test_one_file_is_cut_in_three_with_its_balance_kept(load):
    task = load(SKEWED)
    counts = [np.bincount(split.labels).tolist() for split in sides(task)]
    assert counts == [[98, 28, 14], [14, 4, 2], [28, 8, 4]]
    assert task.classes[task.facts["trivial"]] == "a"


@pytest.mark.parametrize("role", ["dev", "test"])
def test_a_second_file_is_heldout_and_val_comes_from_train(load, role):
    task = load(SKEWED, **{role: numbered("abc", role)})
    assert [len(split) for split in sides(task)] == [180, 20, 3]
    assert sorted(task.heldout.texts[0]) == [f"{role} {at}" for at in range(3)]


def test_with_three_files_val_is_dev_and_heldout_is_test(load):
    task = load(SKEWED, dev=numbered("ab", "dev"), test=numbered("abc", "test"))
    assert [len(split) for split in sides(task)] == [200, 2, 3]


@pytest.mark.parametrize("test", [[["one"], ["two"]], [["one", ""], ["two", ""]]])
def test_a_test_file_without_labels_is_not_scored(load, caplog, test):
    task = load(SKEWED, dev=numbered("ab", "dev"), test=test)
    assert [len(split) for split in sides(task)] == [180, 20, 2]
    assert "it is not scored" in caplog.text


def test_val_dev_trains_on_everything_and_has_no_heldout(load):
    task = load(SKEWED, dev=numbered("ab", "dev"), val="dev")
    assert (len(task.train), task.heldout, task.facts["no_heldout"]) == (200, task.val, True)
    with pytest.raises(InputError, match="needs a dev file"):
        load(SKEWED, test=numbered("ab", "test"), val="dev")


def test_a_smaller_cap_is_a_stratified_prefix_of_a_larger_one(load):
    small, large = load(SKEWED, caps=(20, 10)), load(SKEWED, caps=(100, None))
    for few, many in zip(sides(small), sides(large), strict=True):
        assert few.texts[0] == many.texts[0][: len(few)]
    assert np.bincount(small.train.labels).tolist() == [14, 4, 2]
    assert np.bincount(small.heldout.labels).tolist() == [7, 2, 1]


def test_the_order_of_the_file_does_not_matter(load):
    assert contents(load(SKEWED)) == contents(load(SKEWED[::-1]))


def test_a_changed_file_is_read_again(load):
    assert (total(load(SKEWED)), total(load(SKEWED[:150]))) == (200, 150)


def test_a_pair_and_its_mirror_image_stay_on_one_side(load):
    rows = pairs(range(60))
    task = load(rows + [[y.upper(), f" {x}", label] for x, y, label in rows], **SIMILARITY)
    for split in sides(task):
        assert set(Counter(split.labels).values()) == {2}
        assert len(set(zip(split.groups, split.labels, strict=True))) == len(split) / 2
    assert (task.scale, task.facts["shared_texts"]) == ((0, 59), 0)


def test_a_group_stays_on_one_side(load):
    rows = [[f"{at % 25} wrote {at}", "ab"[at % 2], at % 25] for at in range(200)]
    task = load(rows, header=("text", "label", "author"), group="author")
    authors = [{text.split()[0] for text in split.texts[0]} for split in sides(task)]
    assert sum(map(len, authors)) == 25
    assert len(set(task.heldout.groups)) == len(authors[2]) == 5


def test_overlap_between_given_files_is_reported(load, caplog):
    train = [[*row, at] for at, row in enumerate(SKEWED)]
    dev = [["TEXT 3", "a", 1], ["new", "b", 999]]
    task = load(train, dev=dev, val="dev", header=("text", "label", "g"), group="g")
    assert task.facts["shared_texts"] == 1
    assert "1 group(s) are also in the train file" in caplog.text


@given(st.lists(st.tuples(st.integers(0, 30), st.none() | st.integers(0, 30)), min_size=1))
def test_clusters_are_the_connected_rows_and_no_cut_divides_one(rows):
    from scipy.sparse.csgraph import connected_components

    prints = splits.fingerprints([[str(text) for text, _ in rows]])
    clusters = splits.clusters_of(prints, [group for _, group in rows])
    links = [[a == b or (g is not None and g == h) for b, h in rows] for a, g in rows]
    truth = connected_components(np.array(links))[1]
    assert (np.equal.outer(clusters, clusters) == np.equal.outer(truth, truth)).all()
    mask = splits.cut(np.arange(len(rows)) % 3, clusters, 0.2)
    assert mask.any()
    assert set(clusters[mask]).isdisjoint(clusters[~mask])


@given(st.lists(st.integers(1, 60), min_size=2, max_size=5))
def test_a_cut_takes_its_share_of_each_class_and_leaves_each_in_train(sizes):
    labels = np.repeat(np.arange(len(sizes)), [size + 1 for size in sizes])
    mask = splits.cut(labels, splits.fingerprints([list(map(str, range(len(labels))))]), 0.1)
    taken = np.bincount(labels[mask], minlength=len(sizes))
    assert np.abs(taken - 0.1 * np.bincount(labels)).max() < 2
    assert set(labels[~mask]) == set(labels)


def test_whole_numbers_are_one_class_however_they_are_written(load):
    task = load(numbered(["1", "1.0", "1,0", "1.0e+00", "10", "10.00", "2", "2.0"] * 5))
    assert task.classes == ("1", "2", "10")


def test_na_is_a_class_among_words_and_a_gap_among_numbers(load, caplog):
    assert load(numbered(["EU", "NA", "None"] * 9)).classes == ("EU", "NA", "None")
    task = load(numbered(["0", "1", "NA", ""] * 9))
    assert (task.classes, task.facts["unlabelled_rows"], total(task)) == (("0", "1"), 18, 18)
    assert "left out 18 row(s) without a label, from line 4" in caplog.text


def test_a_row_without_a_text_and_a_class_of_one_are_reported(load, caplog):
    assert total(load([*SKEWED, ["", "a"], ["typo", "bb"]])) == 201
    assert "left out 1 row(s) without a text, from line 202" in caplog.text
    assert 'a single row, such as "bb" on line 203' in caplog.text


def test_classes_too_rare_to_be_scored_are_reported(load, caplog):
    load([*SKEWED, ["typo", "bb"]])
    assert "no row to report on" not in caplog.text
    task = load([*SKEWED, *numbered([f"rare {at // 2}" for at in range(22)], "other")])
    assert {task.classes[label] for label in task.heldout.labels} == {"a", "b", "c"}
    assert "11 class(es), with 10% of the rows, have no row to report on" in caplog.text


def test_decimal_commas_give_the_same_task(load):
    labels = [f"{at / 8 - 2:.3f}" for at in range(40)]
    dots = load(pairs(labels), **SIMILARITY)
    commas = load(pairs(label.replace(".", ",") for label in labels), **SIMILARITY)
    assert contents(dots) == contents(commas)
    assert commas.scale == (-2, 2.875)


def test_a_comma_that_could_mark_thousands_is_refused_until_settled(load):
    rows = pairs(["1,250", "3"] * 10)
    with pytest.raises(InputError, match=r"train.csv:2: .*decimals or thousands"):
        load(rows, **SIMILARITY)
    assert load(rows, **SIMILARITY, decimal=",").scale == (1.25, 3)


@pytest.mark.parametrize("twin", ["Good", "good.", "ｇｏｏｄ"])
def test_labels_that_look_alike_are_refused_until_listed(load, twin):
    rows = numbered(["good", "bad"] * 10 + [twin])
    with pytest.raises(InputError, match=f'train.csv:22: the label "{twin}" looks like "good"'):
        load(rows)
    assert load(rows, classes=["good", twin, "bad"]).classes == ("good", twin, "bad")


@pytest.mark.parametrize(
    ("train", "keys", "message"),
    [
        (SKEWED, {"dev": numbered(["a", "zebra"])}, 'dev.csv:3: the label "zebra" is not among'),
        (numbered("aaaa"), {}, 'every row has the label "a"'),
        (numbered(range(50)), {}, "50 classes in 50 rows"),
        (numbered(["1.1", "1.10"] * 5), {}, '"1.10" looks like "1.1"'),
        (numbered(["a", "b", "#REF!"]), {}, "train.csv:4: the label is the spreadsheet error"),
        (numbered(["", ""]), {}, "no row has both a text and a label"),
        ([["same", "a"], ["Same", "b"]] * 9, {}, "too few different texts"),
        ([*numbered([0, 1] * 9), ["Total", 9]], {}, "train.csv:20: this is a row of totals"),
        (SKEWED, {"label": 1}, "must be different columns"),
        (SKEWED, {"label": 3}, "no column 3; positions run from 1 to 2"),
        (pairs([1, 2, "high"]), SIMILARITY, 'train.csv:4: the label "high" is not'),
        (pairs([1, 2, "1e999"]), SIMILARITY, "is not a plain number"),
        (pairs(["1,5", "1.234"]), SIMILARITY, "train.csv:3: .*Use one mark"),
        (pairs([3] * 9), SIMILARITY, "every row has the same label"),
    ],
)
def test_data_that_cannot_be_trusted_is_refused(load, train, keys, message):
    with pytest.raises(InputError, match=message) as caught:
        load(train, **keys)
    assert caught.value.key == "tasks"


def test_rows_past_the_limit_are_refused(load, monkeypatch):
    monkeypatch.setattr(examples, "MAX_TASK_ROWS", 199)
    with pytest.raises(InputError, match="more rows than the limit"):
        load(SKEWED)


def test_triplets_are_found_by_name_and_need_no_negatives(tmp_path):
    path = tmp_path / "pairs.csv"
    path.write_text("id,Positive,Anchor\n1,b,a\n2,d,c\n")
    assert load_triplets(path) == (["a", "c"], ["b", "d"])
    path.write_text("a,b\nc,d\ne,f\n")
    with pytest.raises(InputError, match="needs the header"):
        load_triplets(path)
    path.write_text("sent0,sent1,hard_neg\na,b,c\nd,e,\n")
    with pytest.raises(InputError, match=r"pairs.csv:3: a text is missing"):
        load_triplets(path)


def test_the_snli_triplets_load_whole(public_data):
    assert list(map(len, load_triplets(public_data / "nli/snli-triplets.csv"))) == [3172] * 3


def test_a_test_file_of_placeholder_labels_is_refused(load):
    with pytest.raises(InputError, match=r"same label\. If it stands for no label, remove `test:`"):
        load(SKEWED, test=numbered("aaa", "test"))


def test_a_test_file_that_copies_dev_is_not_held_out(load):
    task = load(SKEWED, dev=numbered("ab", "dev"), test=numbered("ab", "dev"))
    assert (task.facts["shared_texts"], task.facts["no_heldout"]) == (2, True)
