# Each preset lists where it differs from the defaults.
default: {}

# The paper's depth and recipe on the bundled images. It has 32 times fewer steps, so the decay is
# raised until learning rate × weight decay, summed over steps, is the paper's 10.
laptop:
  model: {depth: 12}
  train:
    epochs: 100
    warmup_epochs: 0.0
    lr_moves: epoch
    weight_decay: 0.8
    decay: all
    drop_path: 0.1
    min_crop: 0.8
    checkpoints: [1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 25, 30, 35, 40, 50, 60, 70, 80, 90]
  dynamics: {checkpoints: 10}

# Pretrained weights, trained on gently. Give --source.
finetune:
  model: {name: vit_tiny_patch16_224.augreg_in21k_ft_in1k, pretrained: true}
  train: {epochs: 5, batch_size: 32, lr: 0.0001, min_crop: 0.6}
  dynamics: {images: 32, checkpoints: 2, lanczos_steps: 8}

cifar100:
  data: {source: builtin/cifar100, sample: 5000}
  model: {depth: 12, width: 128, patch: 8, image_size: 32}
  train: {epochs: 24, batch_size: 128, lr: 0.001, warmup_epochs: 2.0, drop_path: 0.1, min_crop: 0.6}

paper:
  data: {sample: 1000, balanced: false, seed: 1337}
  # The shape of vit_small_patch16_224, spelled out so that each part can be varied.
  model: {depth: 12, width: 384, heads: 6, patch: 16, image_size: 224, crop: 0.875}
  train:
    epochs: 100
    batch_size: 32
    lr: 0.001
    warmup_epochs: 0.0
    lr_moves: epoch
    decay: all
    drop_path: 0.1
    min_crop: 0.8
    seed: 1337
  dynamics: {images: 256, checkpoints: 10}
  measure: {protocol: paper, seed: 1337}
