"""The faults that the static engine looks for. `check.Check` says what a check must do."""
