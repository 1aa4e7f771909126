# The paper's box detectors on the small labelled sets of keypoint_hands.yaml. For an SSD, add
#   --model.network Ssd --model.network.name mobilenetv2_100
data:
  layout: csv
  source: data/hands
  test_subjects: ntust/*
  generated: 3000x1
  generated_per_epoch: 1500
  batch_size: 32
model:
  class_path: Detector
  init_args:
    network: TinyYolo
    views: {class_path: Views, init_args: {clutter: 0.7}}
    optimizer: {class_path: AdamW, init_args: {lr: 0.001, weight_decay: 0.05}}
    augment:
      - {class_path: Shading, init_args: {strength: 0.4}}
      - {class_path: ColorJitter, init_args: {brightness: 0.4, contrast: 0.4, saturation: 0.5, hue: 0.08}}
trainer:
  max_epochs: 60
  check_val_every_n_epoch: 10
