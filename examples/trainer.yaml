# Does a decaying learning rate beat a constant one, for BERT-tiny on the model-written sample?
# Cost: 18 to 90 runs of about 10 seconds each on a CPU, depending on the results.
command: python trainer.py {args} --seed={seed}
objective: {metric: accuracy, mode: max}
ablate:
  schedule: [constant, linear]
search:
  lr: {loguniform: [3e-5, 3e-3]}
trials: 6
seeds: 3
