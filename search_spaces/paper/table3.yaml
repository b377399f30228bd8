# Table 3 of the BEAKER paper: on one sentiment task, how much better is fine-tuning than a head
# on frozen BERT?
# Cost: 12 trials, 6 of them fine-tuning; the paper took about 15 minutes per data set on a T4.
# At most 38,000 steps: 30 minutes at the 45 ms a step that an H200 took without CUDA graphs.
#
# From the paper: the pooler's output, 10 epochs, the two rates, and choosing and reporting on dev.
# Assumed: batches of 8 and dropout 0.3 (which it states for its contrastive runs), a constant
#   rate, and neither weight decay nor clipping.
# Departures: three seeds, not one. The frozen encoder runs without dropout.
base:
  model: google-bert/bert-base-uncased
  tasks: [sst, cfimdb]
  multitask: false
  val: dev
  pooling: pooler
  dropout: 0.3
  frozen: {epochs: 10, lr: 1e-3, batch_size: 8, schedule: constant, warmup: 0, weight_decay: 0}
  finetune:
    epochs: 10
    lr: 1e-5
    batch_size: 8
    schedule: constant
    warmup: 0
    weight_decay: 0
    max_grad_norm: 0
arms:
  frozen: {finetune: null}
  fine-tuned: {frozen: null}
seeds: 3
references:
  BEAKER, frozen: {sst: 0.390, cfimdb: 0.780}
  BEAKER, fine-tuned: {sst: 0.515, cfimdb: 0.966}
