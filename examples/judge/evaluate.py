"""The splits and the score, which no change may touch."""

import numpy as np

SPLITS = {"train": slice(0, 797), "val": slice(797, 1297), "test": slice(1297, None)}


def load(split):
    rows = np.load("digits.npy")[SPLITS[split]]
    return rows[:, :64] / 16, rows[:, 64]


def report(predict):
    for split in ("val", "test"):
        images, labels = load(split)
        print(f"{split} accuracy {np.mean(predict(images) == labels):.4f}")
