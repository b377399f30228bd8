# How well can one bert-base model do on SST, Quora and STS together? Our strongest recipe.
# Cost: 3 trials. With --set base.max_train_rows=15000, each takes about an hour on one CPU core
# that has bf16.
# All rows: 26,000 steps, 20 minutes at the 45 ms a step that an H200 took without CUDA graphs.
base:
  model: google-bert/bert-base-uncased
  tasks: [sst, quora, sts]
  pair_input: joint  # the two texts attend to each other, which matters more than all the rest
  pooling: mean
  task_sampling: proportional
  finetune:
    epochs: 2
    lr: 5e-5
    batch_size: 32
    warmup: 0.1
    schedule: linear
    frozen_layers: 4  # their output is computed once, which saves a third of each step
seeds: 3
