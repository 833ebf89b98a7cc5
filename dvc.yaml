# Each stage depends on its own parameters and on the code that it imports, and on nothing else.
stages:
  prepare:
    cmd: python src/run.py prepare
    params: [data]
    deps:
      - ${data.source}
      - data/watched
      - src/tgo/prepare
      - src/tgo/formats/images.py
      - src/tgo/formats/ledger.py
      - src/tgo/formats/manifest.py
      - src/tgo/formats/paths.py
      - src/tgo/formats/storage.py
      - src/tgo/geometry/backend.py
      - src/tgo/geometry/copies.py
      - src/tgo/sources
      - src/tgo/compute.py
      - src/tgo/console.py
      - src/tgo/duplicates.py
      - src/tgo/errors.py
      - src/tgo/limits.py
      - src/tgo/params.py
    outs:
      - data/prepared

  train:
    cmd: python src/run.py train
    params: [model, train]
    deps:
      - data/prepared
      - src/tgo/train
      - src/tgo/formats/checkpoints.py
      - src/tgo/formats/images.py
      - src/tgo/formats/manifest.py
      - src/tgo/formats/paths.py
      - src/tgo/formats/storage.py
      - src/tgo/models
      - src/tgo/sources/decode.py
      - src/tgo/sources/depth.py
      - src/tgo/compute.py
      - src/tgo/console.py
      - src/tgo/errors.py
      - src/tgo/params.py
    outs:
      - models/checkpoints

  extract:
    cmd: python src/run.py extract
    params: [extract, publish.pictures]
    deps:
      - data/prepared
      - models/checkpoints
      - src/tgo/extract
      - src/tgo/adapters/adapter.py
      - src/tgo/adapters/calls.py
      - src/tgo/adapters/experiments.py
      - src/tgo/adapters/families
      - src/tgo/adapters/inside.py
      - src/tgo/adapters/taps.py
      - src/tgo/formats/checkpoints.py
      - src/tgo/formats/dynamics.py
      - src/tgo/formats/features.py
      - src/tgo/formats/images.py
      - src/tgo/formats/manifest.py
      - src/tgo/formats/metric_info.py
      - src/tgo/formats/paths.py
      - src/tgo/formats/storage.py
      - src/tgo/formats/store.py
      - src/tgo/models
      - src/tgo/sources/decode.py
      - src/tgo/sources/depth.py
      - src/tgo/compute.py
      - src/tgo/console.py
      - src/tgo/errors.py
      - src/tgo/limits.py
      - src/tgo/params.py
    outs:
      - features/features.zarr

  dynamics:
    cmd: python src/run.py dynamics
    params: [dynamics]
    deps:
      - data/prepared
      - models/checkpoints
      - src/tgo/dynamics
      - src/tgo/adapters/adapter.py
      - src/tgo/adapters/calls.py
      - src/tgo/adapters/families
      - src/tgo/adapters/inside.py
      - src/tgo/formats/archive.py
      - src/tgo/formats/checkpoints.py
      - src/tgo/formats/dynamics.py
      - src/tgo/formats/features.py
      - src/tgo/formats/images.py
      - src/tgo/formats/manifest.py
      - src/tgo/formats/metric_info.py
      - src/tgo/formats/pairing.py
      - src/tgo/formats/paths.py
      - src/tgo/formats/results.py
      - src/tgo/formats/storage.py
      - src/tgo/formats/tables.py
      - src/tgo/geometry/backend.py
      - src/tgo/geometry/cached.py
      - src/tgo/geometry/estimate.py
      - src/tgo/geometry/intervals.py
      - src/tgo/geometry/outcome.py
      - src/tgo/geometry/spectrum.py
      - src/tgo/geometry/stacks.py
      - src/tgo/measure/rows.py
      - src/tgo/models/cpu.py
      - src/tgo/models/device.py
      - src/tgo/models/inputs.py
      - src/tgo/models/memory.py
      - src/tgo/models/params.py
      - src/tgo/models/patching.py
      - src/tgo/models/preprocessing.py
      - src/tgo/models/shortcut.py
      - src/tgo/models/spec.py
      - src/tgo/models/transfer.py
      - src/tgo/sources/decode.py
      - src/tgo/sources/depth.py
      - src/tgo/compute.py
      - src/tgo/console.py
      - src/tgo/errors.py
      - src/tgo/params.py
    outs:
      - features/features.dynamics

  measure:
    cmd: python src/run.py measure
    params: [measure]
    deps:
      - features/features.zarr
      - features/features.dynamics
      - src/my_metrics
      - src/tgo/measure
      - src/tgo/formats/archive.py
      - src/tgo/formats/dynamics.py
      - src/tgo/formats/features.py
      - src/tgo/formats/manifest.py
      - src/tgo/formats/metric_info.py
      - src/tgo/formats/pairing.py
      - src/tgo/formats/paths.py
      - src/tgo/formats/results.py
      - src/tgo/formats/storage.py
      - src/tgo/formats/store.py
      - src/tgo/formats/tables.py
      - src/tgo/geometry
      - src/tgo/models/cpu.py
      - src/tgo/models/device.py
      - src/tgo/models/memory.py
      - src/tgo/models/patching.py
      - src/tgo/models/transfer.py
      - src/tgo/compute.py
      - src/tgo/console.py
      - src/tgo/duplicates.py
      - src/tgo/errors.py
      - src/tgo/fingerprints.py
      - src/tgo/label_checks.py
      - src/tgo/limits.py
      - src/tgo/params.py
    outs:
      - metrics/run.json
      - metrics/images.csv
      - metrics/confusions.csv
      - metrics/geometry.csv
      - metrics/classes.csv
      - metrics/sample_size.csv
      - metrics/arrays.npz

  publish:
    cmd: python src/run.py publish
    params: [publish]
    deps:
      - metrics/run.json
      - metrics/images.csv
      - metrics/confusions.csv
      - metrics/geometry.csv
      - metrics/classes.csv
      - metrics/sample_size.csv
      - metrics/arrays.npz
      - src/tgo/publish
      - src/tgo/formats/archive.py
      - src/tgo/formats/features.py
      - src/tgo/formats/manifest.py
      - src/tgo/formats/metric_info.py
      - src/tgo/formats/pairing.py
      - src/tgo/formats/paths.py
      - src/tgo/formats/results.py
      - src/tgo/formats/storage.py
      - src/tgo/formats/tables.py
      - src/tgo/compute.py
      - src/tgo/console.py
      - src/tgo/errors.py
      - src/tgo/label_checks.py
      - src/tgo/params.py
      - src/tgo/startup.py
    outs:
      - plots/figures
      - plots/report.html
      - metrics/findings.json: {cache: false}
      - plots/data: {cache: false}
    metrics:
      - metrics/summary.json: {cache: false}

plots:
  - plots/data/headline:
      template: plots/templates/metric.json
      x: epoch
      y: value
  - plots/data/training.json:
      template: plots/templates/training.json
      x: epoch
      y: value
  - plots/data/other:
      template: plots/templates/metric.json
      x: epoch
      y: value
