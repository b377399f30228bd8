# Does a wider hidden layer read handwritten digits better, once each width has its own rate?
# Cost: 39 to 153 tiny trials, depending on the results.
trainable: digits.py:train
objective: {metric: accuracy, mode: max}
base:
  epochs: 16
ablate:
  width: [4, 32, 128]
search:
  lr: {loguniform: [1e-3, 3e-1]}
trials: 8
seeds: 5
