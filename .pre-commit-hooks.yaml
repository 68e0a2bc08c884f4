- id: raceproof
  name: raceproof
  description: Proves CUDA kernels free of data races, or shows a race that happens.
  entry: raceproof check --allow-empty
  language: python
  files: \.cuh?$
  require_serial: true
