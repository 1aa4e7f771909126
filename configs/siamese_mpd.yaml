# Stands for the Siamese MobileNet that DeepMPV+ compares with: a contrastive loss on the pairs in each batch.
published: siamese_mpd
data:
  layout: mpd
  source: data/mpd
  val_share: 0
  batch_size: 128 # about 25 genuine pairs on MPD
model:
  class_path: Verifier
  init_args:
    backbone:
      class_path: TimmBackbone
      init_args: {name: mobilenetv1_100, pretrained: false, size: 224, channels: 3, stride: 32}
    loss: pytorch_metric_learning.losses.ContrastiveLoss
    loss_args: {pos_margin: 0.0, neg_margin: 1.0} # distances between unit vectors
    optimizer: {class_path: SGD, init_args: {lr: 0.05, momentum: 0.9, weight_decay: 0.0005}}
    schedule: StepDecay
    augment:
      - {class_path: RandomResizedCrop, init_args: {scale: [0.75, 1.25], ratio: [0.75, 1.25]}}
      - {class_path: ColorJitter, init_args: {brightness: 0.25, contrast: 0.1, saturation: 0.1, hue: 0.1}}
trainer:
  max_epochs: 26
