# The verifier of the packaged bundle, from generated skin alone. tools/pack_bundle.py runs it.
data:
  layout: synthetic-skin
  source: 800x2
  test_share: 0.015
  val_share: 0.015
  batch_size: 8
model:
  class_path: Verifier
  init_args:
    backbone: DescriptorNet
    matcher: palm_lightning.matchers.correspondences.CorrespondenceMatcher
    loss: palm_lightning.networks.correspondence_loss.CorrespondenceLoss
    loss_args: {generated: 0} # its images are generated already
    optimizer: {class_path: AdamW, init_args: {lr: 0.025, betas: [0.9, 0.98], weight_decay: 0.05}}
    schedule: {class_path: Cosine, init_args: {warmup: 0.02}}
trainer:
  max_steps: 1000
  check_val_every_n_epoch: 3 # so only at the end: generated skin can't say which weights suit real palms
