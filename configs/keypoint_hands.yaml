# The recommended detector: the starter, tuned on every labels.csv below the source.
data:
  layout: csv
  source: data/hands
  test_subjects: ntust/* # one set that is kept for testing alone; null tests a fifth of the people
  generated: 1500x1 # hard poses, backs of hands, fists, and photos with no hand
  generated_per_epoch: 400
  image_size: 448
  batch_size: 32
model:
  class_path: Detector
  init_args:
    network: PalmNet
    init_from: starter
    views: {class_path: Views, init_args: {hand_size: [0.03, 0.3], close_up: 0.5, clutter: 0.7, cut: 0.2}}
    optimizer: {class_path: AdamW, init_args: {lr: 0.0003, weight_decay: 0.05}}
    augment:
      - {class_path: Shading, init_args: {strength: 0.45, cells: 5}}
      - ColourCast
      - {class_path: RandomGrayscale, init_args: {p: 0.1}}
      - {class_path: GaussianNoise, init_args: {variance: 36, varied: true}}
trainer:
  max_epochs: 40
