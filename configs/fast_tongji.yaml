# Our quick recipe for Tongji's ROIs: a few minutes on a laptop.
data:
  layout: tongji
  source: data/tongji
  batch_size: 64
model:
  class_path: Verifier
  init_args:
    backbone: {class_path: TimmBackbone, init_args: {name: mobilenetv4_conv_small, size: 128, stride: 16}}
    loss: CosFaceLoss
    loss_args: {margin: 0.5, scale: 20} # a cosine
    mirror_identities: true
    optimizer: {class_path: AdamW, init_args: {lr: 0.004, weight_decay: 0.05}}
    augment:
      - {class_path: Bend}
      - {class_path: Shading}
      - {class_path: Defocus}
trainer:
  max_epochs: 12
