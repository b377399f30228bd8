"""An ordinary training script, which knows nothing of sweeps: flags in, printed scores out."""

import argparse

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--width", type=int, default=32)
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--epochs", type=int, default=16)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

images, digits = load_digits(return_X_y=True)
x, x_rest, y, y_rest = train_test_split(images / 16, digits, train_size=0.5, random_state=0)
x_val, x_test, y_val, y_test = train_test_split(x_rest, y_rest, train_size=0.4, random_state=0)

model = MLPClassifier([args.width], learning_rate_init=args.lr, random_state=args.seed)
for epoch in range(1, args.epochs + 1):
    model.partial_fit(x, y, classes=range(10))
    print(f"epoch {epoch}: loss {model.loss_:.4f}, val accuracy {model.score(x_val, y_val):.4f}")
print(f"test accuracy {model.score(x_test, y_test):.4f}")
