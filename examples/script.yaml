# Does a wider hidden layer read handwritten digits better? The script is swept as it is.
# Cost: 24 to 144 runs of a few seconds each, depending on the results.
command: python script.py {args} --seed={seed}
read:
  train/loss: 'loss (\S+),'
  val/accuracy: 'val accuracy (\S+)'
  heldout/accuracy: 'test accuracy (\S+)'
objective: {metric: accuracy, mode: max}
ablate:
  width: [4, 64]
search:
  lr: {loguniform: [1e-3, 3e-1]}
trials: 8
