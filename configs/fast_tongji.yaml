# Our quick recipe for Tongji's ROIs: line codes in a pyramid of shifts. It suits a rig, where hands lie alike.
data:
  layout: tongji
  source: data/tongji
  batch_size: 64
model:
  class_path: Verifier
  init_args:
    backbone: PatchNet
    matcher: palm_lightning.matchers.patches.PatchMatcher
    loss: palm_lightning.networks.patch_loss.PatchLoss
    loss_args: {margin: 0.6, scale: 20} # CosFace's, so a cosine
    mirror_identities: true
    optimizer: {class_path: AdamW, init_args: {lr: 0.006, weight_decay: 0.05}}
    augment:
      - {class_path: Bend, init_args: {degrees: 6, zoom: 0.08, shift: 0.04, stretch: 0.05, flex: 0.02}}
      - {class_path: Shading, init_args: {strength: 0.35, cells: 4}}
      - {class_path: Defocus, init_args: {sigma: 1.5}}
      - {class_path: GaussianNoise, init_args: {variance: 9, varied: true}}
trainer:
  max_epochs: 4
