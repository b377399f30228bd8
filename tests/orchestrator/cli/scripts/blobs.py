"""What the four scripts share: their options, random points in four classes, and a model."""

import argparse
from pathlib import Path

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--width", type=int, default=8)
parser.add_argument("--lr", type=float, default=0.03)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

points = torch.randn(900, 2, generator=torch.Generator().manual_seed(0))
labels = (points[:, 0] > 0) + 2 * (points[:, 1] > 0)
train, val, test = zip(points.chunk(3), labels.chunk(3), strict=True)
torch.manual_seed(args.seed)
net = torch.nn.Sequential(
    torch.nn.Linear(2, args.width), torch.nn.Tanh(), torch.nn.Linear(args.width, 4)
)


def loader(rows):
    return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*rows), batch_size=30)


def accuracy(rows):
    return (net(rows[0]).argmax(1) == rows[1]).float().mean().item()


def epochs():
    optimizer = torch.optim.Adam(net.parameters(), args.lr)
    for epoch in range(args.epochs):
        for x, y in loader(train):
            optimizer.zero_grad()
            (loss := torch.nn.functional.cross_entropy(net(x), y)).backward()
            optimizer.step()
        yield epoch, loss.item()


def note_truth(score):
    Path("truth").write_text(f"{args.width} {score}")
