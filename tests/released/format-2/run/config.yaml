# The full config of this palm_lightning run.
seed_everything: 0
trainer:
  accelerator: auto
  strategy: auto
  devices: auto
  num_nodes: 1
  precision: 32
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: 3
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: 4
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: true
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: run
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: palm_lightning.Verifier
  init_args:
    backbone:
      class_path: plugins.TinyBackbone
      init_args:
        width: 2
        dropout: 0.1
    loss: CosFaceLoss
    loss_args:
      margin: 0.2
      scale: 16
    matcher:
      class_path: palm_lightning.matchers.network.NetworkMatcher
    mirror_identities: false
    input_size: null
    input_channels: null
    augment:
    - class_path: palm_lightning.transforms.Bend
      init_args:
        size: 32
        degrees: 5.0
        zoom: 0.06
        shift: 0.04
        stretch: 0.025
        flex: 0.01
    - class_path: palm_lightning.transforms.GaussianNoise
      init_args:
        mean: 0.0
        sigma: null
        variance: 1.0
        varied: false
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 0.01
        betas:
        - 0.9
        - 0.999
        eps: 1.0e-08
        weight_decay: 0.01
        amsgrad: false
        maximize: false
        foreach: null
        capturable: false
        differentiable: false
        fused: null
    schedule: null
    scheduler: null
    init_from: null
    compile: null
data:
  layout: folder
  source: null
  shards: shards
  locator: null
  roi:
    offset: 1.75
    side: 2.5
    size: 256
  fold: null
  test_share: 0.2
  val_share: 0.35
  train_subjects: null
  val_subjects: null
  test_subjects: null
  generated: null
  generated_per_epoch: null
  batch_size: 4
  image_size: null
  num_workers: null
  shard_samples: 1000
  kind: null
wandb:
  mode: auto
  project: palm_lightning
  entity: null
  group: null
  log_images: false
published: null
ckpt_path: null
checkpoint_minutes: 10.0
prepare_only: false
