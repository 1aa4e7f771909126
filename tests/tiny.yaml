# 14 steps an epoch on the `shards` fixture, with a user's own backbone.
data:
  batch_size: 12
model:
  class_path: Verifier
  init_args:
    backbone: plugins.TinyBackbone
    loss: CosFaceLoss
    loss_args: {margin: 0.2, scale: 16}
    optimizer: {class_path: AdamW, init_args: {lr: 1e-2}}
    augment:
      - {class_path: Bend, init_args: {size: 32}}
      - {class_path: GaussianNoise}
trainer:
  max_epochs: 3
  log_every_n_steps: 4
  precision: 32
