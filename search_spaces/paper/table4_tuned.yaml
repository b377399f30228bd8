# Is temperature 1, the best of the BEAKER paper's Table 4, still best once each temperature has
# its own contrastive learning rate?
# Cost before appeals: 44 trials of a contrastive stage and fine-tuning on SST.
# At most 254,000 steps: 3 hours at the 45 ms a step that an H200 took without CUDA graphs.
#
# Assumed: as in table4.yaml.
# Departures: the contrastive rate is chosen per arm on a tenth of train, and dev is only reported.
#   Quora and STS are left out, as nothing trains their heads.
base:
  model: google-bert/bert-base-uncased
  tasks: [sst]
  pooling: pooler
  dropout: 0.3
  contrastive:
    positives: dropout
    projection_dropout: 0.3
    epochs: 3
    batch_size: 8
    schedule: constant
    warmup: 0
    weight_decay: 0
    max_grad_norm: 0
  finetune:
    epochs: 3
    lr: 1e-5
    batch_size: 8
    schedule: constant
    warmup: 0
    weight_decay: 0
    max_grad_norm: 0
ablate:
  contrastive.temperature: [1.0, 0.1, 0.5, 1.25]  # the paper's best is the baseline
search:
  contrastive.lr: {loguniform: [1e-6, 1e-4]}
trials: 6
seeds: 5
references:
  BEAKER, 0.1: {sst: 0.314}
  BEAKER, 0.5: {sst: 0.390}
  BEAKER, 1: {sst: 0.473}
  BEAKER, 1.25: {sst: 0.431}
