# Is similarity better learned by a head on the two vectors, or by their cosine?
# Cost before appeals: 52 fine-tuning trials on STS, many of them pruned.
# At most 27,000 steps: 20 minutes at the 45 ms a step that an H200 took without CUDA graphs.
base:
  model: google-bert/bert-base-uncased
  tasks: [sts]
  finetune: {epochs: 3, batch_size: 32}
ablate:
  similarity_loss: [mse, cross_entropy, cosine_mse, cosine_embedding]
search:
  finetune.lr: {loguniform: [1e-6, 2e-4]}
trials: 8
seeds: 5
