- id: raceproof
  name: raceproof
  description: Proves GPU kernels free of data races and memory faults, or shows one that happens.
  entry: raceproof check --allow-empty --as-in-project
  language: python
  files: (?i)\.(cuh?|h|hpp|ptx|py|ipynb)$
  require_serial: true
