# Is a change to train.py better? Each run takes a fraction of a second.
command: python train.py --seed={seed}
read: {val/accuracy: 'val accuracy (\S+)', heldout/accuracy: 'test accuracy (\S+)'}
objective: {metric: accuracy, mode: max}
protect: [evaluate.py, digits.npy]
