# Which pooling makes the best sentence vectors from a frozen BERT?
# Cost: one encoder pass, 85 small trials, and about 160 more for the appeals. Without those it takes
# about 10 minutes on 2 CPU cores, and 83 s on an H200.
offline: sample
base:
  model: google-bert/bert-base-uncased
  tasks: [sst, quora, sts]
  max_train_rows: 2000
  max_eval_rows: 1000
  frozen: {epochs: 10, batch_size: 64, schedule: linear}
ablate:
  pooling: [pooler, cls, mean, max, first_last]
search:
  frozen.lr: {loguniform: [1e-4, 1e-1]}
  frozen.warmup: {uniform: [0, 0.2]}
  dropout: {uniform: [0, 0.5]}
trials: 12
seeds: 5
