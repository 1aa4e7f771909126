# best_tongji.yaml's method for MPD.
data:
  layout: mpd # photos with their .mat labels, or the ROIs
  source: data/mpd
  roi: {size: 128}
  batch_size: 8
  val_per_palm: 4
model:
  class_path: Verifier
  init_args:
    backbone: DescriptorNet
    matcher: palm_lightning.matchers.correspondences.CorrespondenceMatcher
    loss: palm_lightning.networks.correspondence_loss.CorrespondenceLoss
    optimizer: {class_path: AdamW, init_args: {lr: 0.025, betas: [0.9, 0.98], weight_decay: 0.05}}
    schedule: {class_path: Cosine, init_args: {warmup: 0.02}}
trainer:
  max_steps: 1000 # longer training fits this camera's skin better, and other cameras' worse
