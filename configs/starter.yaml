# The starter detector, from generated hands alone.
data:
  layout: synthetic-hands
  source: 15000x1:2
  test_share: 0.01
  val_share: 0.01
  batch_size: 32
model:
  class_path: Detector
  init_args:
    network: PalmNet
    views:
      class_path: Views
      init_args: {hand_size: [0.02, 0.4], close_up: 0.5, rough: 0.5, cut: 0.25, widest: 1.2, squeezed: 0.35}
    optimizer: {class_path: AdamW, init_args: {lr: 0.0009, weight_decay: 0.05}}
    augment:
      - ColourCast
      - {class_path: RandomGrayscale, init_args: {p: 0.12}}
      - {class_path: Defocus, init_args: {sigma: 1.4, p: 0.3}}
      - {class_path: GaussianNoise, init_args: {variance: 36, varied: true}}
trainer:
  max_epochs: 16
  check_val_every_n_epoch: 4
