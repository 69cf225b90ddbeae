"""What the nodes share: parameters, lifecycle, camera input, messages and diagnostics."""
