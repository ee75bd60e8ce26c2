"""All that is tuned to a device. Each kernel is checked against its plain PyTorch form, which it falls back to."""
