# The settings of each arm whose search has ended.
%YAML 1.1
---
full:
  model: sentence-transformers/all-MiniLM-L6-v2
  tasks:
  - sst
  finetune:
    epochs: 2
    batch_size: 32
    lr: 8.751092000167961e-05
  max_train_rows: 4000
lora-4:
  model: sentence-transformers/all-MiniLM-L6-v2
  tasks:
  - sst
  finetune:
    epochs: 2
    batch_size: 32
    lora:
      rank: 4
      alpha: 16
    lr: 0.0024084212859805843
  max_train_rows: 4000
lora-32:
  model: sentence-transformers/all-MiniLM-L6-v2
  tasks:
  - sst
  finetune:
    epochs: 2
    batch_size: 32
    lora:
      rank: 32
      alpha: 16
    lr: 0.0024084212859805843
  max_train_rows: 4000
frozen:
  model: sentence-transformers/all-MiniLM-L6-v2
  tasks:
  - sst
  finetune: null
  max_train_rows: 4000
  frozen:
    epochs: 20
    lr: 0.0011425700145252268
