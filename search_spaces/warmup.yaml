# Do warmup and the shape of the decay help, once each schedule has its own peak rate?
# Cost before appeals: 104 fine-tuning trials.
# At most 206,000 steps: 2.5 hours at the 45 ms a step that an H200 took without CUDA graphs.
base:
  model: google-bert/bert-base-uncased
  tasks: [sst, quora, sts]
  max_train_rows: 8000
  finetune: {epochs: 3, batch_size: 32}
ablate:
  finetune.schedule: [constant, linear, cosine, inverse_sqrt]
  finetune.warmup: [0.0, 0.1]
search:
  finetune.lr: {loguniform: [5e-6, 2e-4]}
trials: 8
pruner: none  # a decaying schedule at its best rate looks poor until the rate has fallen
seeds: 5
