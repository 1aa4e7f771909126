# DeepMPV+: Tiny-YOLOv3 on MPD (section 4.2.1 and Table 1).
published: yolo_mpd
data:
  layout: mpd
  source: data/mpd
  test_share: 0.1
  val_share: 0.1
  batch_size: 16
model:
  class_path: Detector
  init_args:
    network: {class_path: TinyYolo, init_args: {size: 416}}
    optimizer: {class_path: SGD, init_args: {lr: 0.001, momentum: 0.9, weight_decay: 0.0005}}
    schedule: {class_path: StepDecay, init_args: {milestones: [0.8, 0.9], warmup: 0.02}}
    augment:
      - {class_path: ColorJitter, init_args: {brightness: 0.3, contrast: 0.3, saturation: 0.3, hue: 0.05}}
trainer:
  max_epochs: 48 # as many views as two passes over the paper's 24 stored rotations
