# Does a contrastive stage improve frozen sentence vectors, and at which temperature?
# Cost before appeals: 91 trials, 78 with a contrastive epoch and an encoder pass.
# At most 41,000 steps: 30 minutes at the 45 ms a step that an H200 took without CUDA graphs.
base:
  model: google-bert/bert-base-uncased
  tasks: [sst, quora, sts]
  max_train_rows: 8000
  max_eval_rows: 4000
  contrastive: {epochs: 1, batch_size: 64, positives: dropout}
  frozen: {epochs: 10, batch_size: 64}
ablate:
  contrastive.temperature: [0.02, 0.05, 0.1, 0.5, 1.0, 1.25]
arms:
  no contrastive stage: {contrastive: null}
baseline: no contrastive stage
search:
  contrastive.lr: {loguniform: [3e-6, 1e-4]}  # searched only in the arms that have the stage
  frozen.lr: {loguniform: [1e-4, 1e-1]}
trials: 8
seeds: 5
