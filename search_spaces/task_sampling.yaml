# Quora is far larger than SST and STS. How should the batches be shared among the three?
# Cost before appeals: 33 fine-tuning trials on all rows, some of them pruned.
# At most 290,000 steps: 3.5 hours at the 45 ms a step that an H200 took without CUDA graphs.
base:
  model: google-bert/bert-base-uncased
  tasks: [sst, quora, sts]
  pair_input: joint
  finetune: {epochs: 2, batch_size: 32}
ablate:
  task_sampling: [proportional, round_robin, annealed]
search:
  finetune.lr: {loguniform: [5e-6, 1e-4]}
trials: 6
seeds: 5
