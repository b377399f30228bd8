# Do the conclusions of the BEAKER paper's Table 2 hold once each arm has its own learning rate?
# Cost before appeals: 33 trials.
# At most 87,000 steps: 65 minutes at the 45 ms a step that an H200 took without CUDA graphs.
#
# Assumed: as in table2.yaml.
# Departures: every arm has one frozen epoch at 1e-3 and one epoch of fine-tuning, so that each
#   differs from the baseline in one thing. The fine-tuning rate is chosen per arm on a tenth of
#   train, and dev is only reported. Quora is capped at 8,000 rows.
base:
  model: google-bert/bert-base-uncased
  tasks: [sst, quora, sts]
  max_train_rows: 8000
  pooling: pooler
  features: [u, v]
  dropout: 0.3
  similarity_loss: cross_entropy
  frozen: {epochs: 1, lr: 1e-3, batch_size: 8, schedule: constant, warmup: 0, weight_decay: 0}
  finetune:
    epochs: 1
    batch_size: 8
    schedule: constant
    warmup: 0
    weight_decay: 0
    max_grad_norm: 0
arms:
  multitask: {}
  cosine loss:
    finetune.similarity_loss: cosine_embedding
  schedule:
    finetune: {schedule: linear, warmup: 0.1}
search:
  finetune.lr: {loguniform: [1e-6, 3e-4]}
trials: 6
pruner: none  # a decaying schedule at its best rate looks poor until the rate has fallen
seeds: 5
references:
  BEAKER, multitask: {sst: 0.186, quora: 0.375, sts: 0.185, overall: 0.385}
  BEAKER, cosine loss: {sst: 0.275, quora: 0.375, sts: 0.088, overall: 0.398}
  BEAKER, schedule, 3 tasks: {sst: 0.286, quora: 0.433, sts: 0.383, overall: 0.470}
