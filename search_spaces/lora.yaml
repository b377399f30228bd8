# Does LoRA match full fine-tuning, and what does it save? The report's costs give each arm's
# trained parameters and peak memory.
# Cost: before any appeal, 39 fine-tuning trials on SST, many of them pruned, and 13 of heads alone.
# At most 28,000 steps: 21 minutes at the 45 ms a step that an H200 took without CUDA graphs.
base:
  model: google-bert/bert-base-uncased
  tasks: [sst]
  finetune: {epochs: 3, batch_size: 32}
arms:  # their best learning rates lie far apart, so each has its own range
  full:
    search: {finetune.lr: {loguniform: [5e-6, 5e-4]}}
  lora-4:
    finetune: {lora: {rank: 4, alpha: 16}}
    search: {finetune.lr: {loguniform: [3e-4, 3e-2]}}
  lora-32:
    finetune: {lora: {rank: 32, alpha: 16}}
    search: {finetune.lr: {loguniform: [3e-4, 3e-2]}}
  frozen:
    finetune: null
    frozen: {epochs: 20}
    search: {frozen.lr: {loguniform: [1e-3, 1e-1]}}
trials: 8
seeds: 5
