# A small verifier on generated palms: no data, account or download needed.
data:
  layout: synthetic
  source: 150x8 # people × images of each palm
  val_share: 0.15 # enough people to calibrate a bundle for FAR 1e-4
  batch_size: 64
model:
  class_path: Verifier
  init_args:
    backbone: {class_path: TimmBackbone, init_args: {pretrained: false, size: 64, stride: 8, embedding_size: 128}}
    loss: CosFaceLoss
    loss_args: {margin: 0.4, scale: 20} # a cosine
    mirror_identities: true
    optimizer: {class_path: AdamW, init_args: {lr: 0.005, weight_decay: 0.05}}
    augment:
      - {class_path: Bend, init_args: {size: 64}}
      - {class_path: Shading}
trainer:
  max_epochs: 16
