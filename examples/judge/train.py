"""Train a small network on scikit-learn's digits, and print its accuracy."""

import argparse

import numpy as np
from evaluate import load, report

HIDDEN, EPOCHS, BATCH, RATE = 12, 8, 32, 0.1


def train(images, labels, seed):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(0, 0.1, (64, HIDDEN)), rng.normal(0, 0.1, (HIDDEN, 10))
    for _ in range(EPOCHS):
        order = rng.permutation(len(images))
        for rows in np.array_split(order, len(images) // BATCH):
            hidden = np.maximum(images[rows] @ first, 0)
            odds = np.exp(hidden @ second)
            error = odds / odds.sum(1, keepdims=True) - np.eye(10)[labels[rows]]
            slopes = images[rows].T @ (error @ second.T * (hidden > 0)), hidden.T @ error
            for weights, slope in zip((first, second), slopes, strict=True):
                weights -= RATE * slope / len(rows)
    return lambda images: (np.maximum(images @ first, 0) @ second).argmax(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    report(train(*load("train"), parser.parse_args().seed))
