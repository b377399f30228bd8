# Does fine-tuning want more or less dropout than 0.1, before the heads or inside the encoder?
# Cost before appeals: 65 fine-tuning trials, many of them pruned.
# At most 129,000 steps: 1.5 hours at the 45 ms a step that an H200 took without CUDA graphs.
base:
  model: google-bert/bert-base-uncased
  tasks: [sst, quora, sts]
  max_train_rows: 8000
  finetune: {epochs: 3, batch_size: 32}
ablate:
  dropout: [0.1, 0.0, 0.3]
  encoder_dropout: [0.1, 0.0, 0.2]
design: one_at_a_time
search:
  finetune.lr: {loguniform: [5e-6, 2e-4]}
trials: 8
seeds: 5
