# The starter detector, from generated hands alone. Meant for a GPU.
data:
  layout: synthetic-hands
  source: 12000x1:1
  test_share: 0.02
  val_share: 0.02
  batch_size: 256
model:
  class_path: Detector
  init_args:
    network: KeypointNet
    views: {class_path: Views, init_args: {hand_size: [0.04, 0.26], close_up: 0.4}}
    optimizer: {class_path: AdamW, init_args: {lr: 0.002, weight_decay: 0.05}}
    augment:
      - {class_path: Shading, init_args: {strength: 0.45, cells: 5}}
      - {class_path: ColorJitter, init_args: {brightness: 0.5, contrast: 0.5, saturation: 0.6, hue: 0.1}}
      - {class_path: RandomGrayscale, init_args: {p: 0.15}}
      - {class_path: Defocus, init_args: {sigma: 1.4, p: 0.4}}
      - {class_path: GaussianNoise, init_args: {variance: 64, varied: true}}
trainer:
  max_epochs: 30
  check_val_every_n_epoch: 5
