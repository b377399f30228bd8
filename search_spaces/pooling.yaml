# Which pooling makes the best sentence vectors from a frozen BERT?
# Cost before appeals: one encoder pass and 85 small trials; about 10 minutes on 2 CPU cores, 83 s on an H200.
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
