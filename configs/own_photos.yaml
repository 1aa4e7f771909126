# best_tongji.yaml's method for your own photos of whole hands, laid out as person/left|right/….
data:
  layout: folder
  source: data/photos
  locator: starter
  roi: {size: 128}
  val_share: 0.3 # they set the threshold, so more of them support a lower FAR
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
  val_check_interval: 1000 # a few photos make many short epochs
  check_val_every_n_epoch: null
