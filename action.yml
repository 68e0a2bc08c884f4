name: raceproof
description: Proves CUDA kernels free of data races and memory faults, or shows one that happens. It needs no GPU.
branding:
  icon: check-circle
  color: green
inputs:
  paths:
    description: The files and folders to check, separated by spaces and quoted as in a shell.
    default: "."
  args:
    description: More options for `raceproof check`, quoted as in a shell.
    default: ""
  baseline:
    description: A file that `--write-baseline` made. The findings in it do not fail the job.
    default: ""
  sarif:
    description: Write the findings to this file, for code scanning, in place of annotations.
    default: ""
  extras:
    description: The extras to install, separated by commas.
    default: ""
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install raceproof
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/raceproof"
        "$RUNNER_TEMP/raceproof/bin/pip" install --quiet "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
    - uses: actions/cache@v4
      with:
        path: ~/.cache/raceproof/results
        key: raceproof-${{ github.job }}-${{ strategy.job-index }}-${{ github.sha }}
        restore-keys: raceproof-${{ github.job }}-${{ strategy.job-index }}-
    - name: Check
      shell: bash
      env:
        PATHS: ${{ inputs.paths }}
        ARGS: ${{ inputs.args }}
        BASELINE: ${{ inputs.baseline }}
        SARIF: ${{ inputs.sarif }}
      # xargs splits the words as a shell would, and runs nothing that they hold.
      run: |
        set -e
        printf '%s\n' "$PATHS" "$ARGS" | xargs -r printf '%s\0' > "$RUNNER_TEMP/raceproof-words"
        mapfile -d '' words < "$RUNNER_TEMP/raceproof-words"
        if [ -n "$BASELINE" ]; then words+=(--baseline "$BASELINE"); fi
        if [ -n "$SARIF" ]; then words+=(--format sarif --output "$SARIF"); else words+=(--format github); fi
        "$RUNNER_TEMP/raceproof/bin/raceproof" check "${words[@]}"
