# What should the head of a text pair see, besides the two vectors u and v?
# Cost before appeals: one encoder pass and 85 trials of heads alone, as in pooling.yaml. Not timed on a GPU.
base:
  model: google-bert/bert-base-uncased
  tasks: [quora, sts]
  max_train_rows: 20000
  pooling: mean
  frozen: {epochs: 10, batch_size: 64}
ablate:
  features:
    - [u, v]
    - [u, v, absdiff]
    - [u, v, product]
    - [u, v, absdiff, product]
    - [absdiff, product, cosine]
search:
  frozen.lr: {loguniform: [1e-4, 1e-1]}
  dropout: {uniform: [0, 0.5]}
trials: 12
seeds: 5
