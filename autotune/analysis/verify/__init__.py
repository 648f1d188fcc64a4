"""Judge a profile that was measured again. `tuning.verifying` does the measuring."""
