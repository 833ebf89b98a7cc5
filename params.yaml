data:
  # An image folder, a table of images and labels, or a name in builtin/, such as builtin/cifar10.
  source: builtin/fashion-mnist-sample
  classes: null         # a list of the classes to keep; null keeps all
  label_columns: null   # a table's columns of labels; the first is trained on, and all are measured
  group_column: auto    # a column of patients, clips and so on, each held out whole; or none
  layout: auto          # folders: take the classes from folders, whatever tables lie beside them
  held_out: 0.2         # share to hold out where the source has no split
  max_size: 256         # larger images are stored at this size
  sample: 2000          # most held-out images to measure
  balanced: true        # classes as equal in size as filling the sample allows; false draws at random
  label_noise: 0.0      # share of training labels to shuffle, for control runs
  seed: 0               # of the split, the sample and the noise

model:
  name: vit             # a ViT of the shape below, or a timm model, which has its own shape
  pretrained: false
  depth: 6
  width: 64
  heads: 4
  patch: 7
  image_size: null      # null: 28 for vit, and a timm model's own size
  crop: 1.0             # centre share seen in evaluation; pretrained weights bring their own

train:
  epochs: 12            # 0 only observes
  batch_size: 64
  lr: null              # null: 0.002 from scratch, and 0.0001 for pretrained weights
  min_lr: 1.0e-06       # where the cosine ends
  warmup_epochs: 1.0
  lr_moves: step        # the cosine moves at every step, or once per epoch
  weight_decay: 0.05
  decay: matrices       # spares biases and norm gains; all decays every parameter
  label_smoothing: 0.1
  clip: 1.0             # of the gradient norm; null for none
  drop_path: 0.05
  min_crop: 0.9         # least area of a random crop; 1.0 for none
  flip: true
  precision: auto       # fp32, bf16 or fp16; auto is fp32 on a CPU and mixed on a GPU
  compile: auto         # torch.compile: true, false, or auto for long runs on a GPU
  checkpoints: 1        # every n epochs, a list of epochs, or log:20 for log-spaced steps
  seed: 0

extract:
  pooling: auto         # the class token where there is one; or cls, or mean for the patches'
  tokens: true          # also reduce statistics over all tokens
  attention: true       # and over attention maps; keep the stream between attention and MLP
  train_images: 0       # training images to extract, for measure.probe_fit: train
  precision: fp32

dynamics:               # gradients and curvature, on a fixed draw of training images
  metrics: null         # a list of names; null is all of them, and [] none
  images: 96            # up to 256
  checkpoints: 5        # the most to measure, with more of the early ones; null is all
  probes: 4             # random directions for the Hessian's trace and for sharpness
  lanczos_steps: 12     # for the Hessian's spectrum
  noise: 0.02           # sharpness shakes each weight by this share of its size
  seed: 0

measure:
  protocol: default     # or paper: the authors' choices
  metrics: null         # a list of names; null is all of them
  probe: ridge          # or logistic
  probe_fit: held_out   # or train: fit on the training split
  train_too: false      # also measure the extracted training images, as the set `train`
  uncertainty: true     # 95% intervals and chance levels
  seed: 0

publish:
  figures: [png]        # any of png, pdf and svg
  pictures: true        # thumbnails of your images in the features, results and report
  dpi: 200

compute:                # changing these reruns nothing
  device: auto          # cpu, cuda, cuda:N or mps; auto measures small layers on the CPU
  cuda_graph: false     # replay the training step as a CUDA graph; check it with tgo doctor first
  workers: null         # processes that decode and measure; null is one per core
  processes: null       # per node, for train and extract; null is 1, or the GPUs that Slurm granted
  nodes: null           # null is 1, or the nodes that Slurm granted
  rendezvous: null      # HOST:PORT of one node, if there are several
  launcher: []          # runs a command on every node, such as [srun]
  dask: null            # a scheduler's address, to measure on a cluster
