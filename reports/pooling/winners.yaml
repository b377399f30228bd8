# The settings of each arm whose search has ended.
%YAML 1.1
---
pooler:
  model: google-bert/bert-base-uncased
  tasks:
  - sst
  - quora
  - sts
  max_train_rows: 2000
  max_eval_rows: 1000
  frozen:
    epochs: 10
    batch_size: 64
    schedule: linear
    lr: 0.03429280819302804
    warmup: 0.15241040303728012
  pooling: pooler
  dropout: 0.058446430125420744
cls:
  model: google-bert/bert-base-uncased
  tasks:
  - sst
  - quora
  - sts
  max_train_rows: 2000
  max_eval_rows: 1000
  frozen:
    epochs: 10
    batch_size: 64
    schedule: linear
    lr: 0.0028757941446425845
    warmup: 0.04098060154229537
  pooling: cls
  dropout: 0.20101449311962755
mean:
  model: google-bert/bert-base-uncased
  tasks:
  - sst
  - quora
  - sts
  max_train_rows: 2000
  max_eval_rows: 1000
  frozen:
    epochs: 10
    batch_size: 64
    schedule: linear
    lr: 0.002778118802036124
    warmup: 0.0030366798600620455
  pooling: mean
  dropout: 0.3235217549086547
max:
  model: google-bert/bert-base-uncased
  tasks:
  - sst
  - quora
  - sts
  max_train_rows: 2000
  max_eval_rows: 1000
  frozen:
    epochs: 10
    batch_size: 64
    schedule: linear
    lr: 0.006845932681311302
    warmup: 0.08618546110834449
  pooling: max
  dropout: 0.23697576966017414
first_last:
  model: google-bert/bert-base-uncased
  tasks:
  - sst
  - quora
  - sts
  max_train_rows: 2000
  max_eval_rows: 1000
  frozen:
    epochs: 10
    batch_size: 64
    schedule: linear
    lr: 0.004459960243307834
    warmup: 0.11299807588820561
  pooling: first_last
  dropout: 0.2926177251935521
