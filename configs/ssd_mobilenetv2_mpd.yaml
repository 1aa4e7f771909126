# DeepMPV+: the SSD on MobileNetV2 that it compares with (Table 1).
data:
  layout: mpd
  source: data/mpd
  test_share: 0.1
  val_share: 0.1
  batch_size: 8
model:
  class_path: Detector
  init_args:
    network: {class_path: Ssd, init_args: {name: mobilenetv2_100, size: 300}}
    optimizer: {class_path: RMSprop, init_args: {lr: 0.0005, weight_decay: 0.0001}}
    schedule: {class_path: StepDecay, init_args: {warmup: 0.02}}
    augment:
      - {class_path: ColorJitter, init_args: {brightness: 0.3, contrast: 0.3, saturation: 0.3, hue: 0.05}}
trainer:
  max_epochs: 48 # as many views as two passes over the paper's 24 stored rotations
