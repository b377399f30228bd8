# Table 4 of the BEAKER paper: which NT-Xent temperature is best?
# Cost: 12 trials of a contrastive stage and fine-tuning on SST.
# At most 77,000 steps: 60 minutes at the 45 ms a step that an H200 took without CUDA graphs.
#
# From the paper: the four temperatures, batches of 8, a rate of 1e-5, 3 epochs, the pooler's
#   output through Linear, ReLU and dropout 0.3, and choosing and reporting on dev.
# Assumed: a text's positive is itself under other dropout. SST alone is trained, in a contrastive
#   stage and then on its labels, because the paper's Quora score is that of a constant prediction
#   and its STS scores are about 0. Rates are constant, with neither weight decay nor clipping.
# Departures: three seeds, not one.
base:
  model: google-bert/bert-base-uncased
  tasks: [sst, quora, sts]
  val: dev
  pooling: pooler
  features: [u, v]
  dropout: 0.3
  contrastive:
    tasks: [sst]
    positives: dropout
    projection_dropout: 0.3
    epochs: 3
    lr: 1e-5
    batch_size: 8
    schedule: constant
    warmup: 0
    weight_decay: 0
    max_grad_norm: 0
  finetune:
    tasks: [sst]
    epochs: 3
    lr: 1e-5
    batch_size: 8
    schedule: constant
    warmup: 0
    weight_decay: 0
    max_grad_norm: 0
ablate:
  contrastive.temperature: [1.0, 0.1, 0.5, 1.25]  # the paper's best is the baseline
seeds: 3
references:
  BEAKER, 0.1: {sst: 0.314, quora: 0.375, sts: 0.041}
  BEAKER, 0.5: {sst: 0.390, quora: 0.375, sts: 0.010}
  BEAKER, 1: {sst: 0.473, quora: 0.375, sts: -0.058}
  BEAKER, 1.25: {sst: 0.431, quora: 0.375, sts: -0.006}
