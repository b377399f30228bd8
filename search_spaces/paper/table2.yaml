# Table 2 of the BEAKER paper: do a cosine loss and a warmup schedule improve multitask BERT?
# Cost: 12 trials on all rows.
# At most 299,000 steps: 3.5 hours at the 45 ms a step that an H200 took without CUDA graphs.
#
# From the paper: the pooler's output, each row's epochs and rates, cross-entropy on STS while
#   frozen, and choosing and reporting on dev.
# Assumed: batches of 8, dropout 0.3, heads on u and v side by side, batches in proportion to the
#   tasks' sizes, a warmup of a tenth of the steps, and neither weight decay nor clipping.
# Departures: three seeds, not one. The frozen encoder runs without dropout. The cosine loss gets
#   labels of +1 and -1, the only ones for which it is defined, and not graded ones.
#
# These rows differ in their rates as well as in their schedules. table2_tuned.yaml tells them apart.
base:
  model: google-bert/bert-base-uncased
  tasks: [sst, quora, sts]
  val: dev
  pooling: pooler
  features: [u, v]
  dropout: 0.3
  similarity_loss: cross_entropy
  frozen: {epochs: 2, lr: 1e-5, batch_size: 8, schedule: constant, warmup: 0, weight_decay: 0}
  finetune:
    epochs: 2
    lr: 1e-7
    batch_size: 8
    schedule: constant
    warmup: 0
    weight_decay: 0
    max_grad_norm: 0
arms:
  multitask: {}
  cosine loss:
    finetune.similarity_loss: cosine_embedding
  schedule, SST only:
    frozen: {epochs: 1, lr: 1e-3, schedule: linear, warmup: 0.1, tasks: [sst]}
    finetune: {epochs: 2, lr: 3e-5, schedule: linear, warmup: 0.1, tasks: [sst]}
  schedule, 3 tasks:
    frozen: {epochs: 1, lr: 1e-3, schedule: linear, warmup: 0.1}
    finetune: {epochs: 1, lr: 3e-5, schedule: linear, warmup: 0.1}
seeds: 3
references:
  BEAKER, multitask: {sst: 0.186, quora: 0.375, sts: 0.185, overall: 0.385}
  BEAKER, cosine loss: {sst: 0.275, quora: 0.375, sts: 0.088, overall: 0.398}
  BEAKER, schedule, SST only: {sst: 0.529, quora: 0.375, sts: 0.095, overall: 0.484}
  BEAKER, schedule, 3 tasks: {sst: 0.286, quora: 0.433, sts: 0.383, overall: 0.470}
