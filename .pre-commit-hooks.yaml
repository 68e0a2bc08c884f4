- id: raceproof
  name: raceproof
  description: Proves CUDA kernels free of data races, or shows a race that happens.
  entry: raceproof check --allow-empty --as-in-project
  language: python
  files: (?i)\.(cuh?|h|hpp|ptx|py|ipynb)$
  require_serial: true
