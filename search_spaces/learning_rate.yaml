# How much does the fine-tuning rate matter, once the warmup is tuned for each rate?
# Cost before appeals: 54 fine-tuning trials, some of them pruned.
# At most 107,000 steps: 80 minutes at the 45 ms a step that an H200 took without CUDA graphs.
base:
  model: google-bert/bert-base-uncased
  tasks: [sst, quora, sts]
  max_train_rows: 8000
  finetune: {epochs: 3, batch_size: 32}
ablate:
  finetune.lr: [1e-5, 1e-7, 1e-6, 3e-5, 1e-4, 3e-4]
search:
  finetune.warmup: {uniform: [0, 0.3]}
trials: 4
seeds: 5
