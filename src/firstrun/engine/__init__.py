"""Feeding the device, training, prediction and checkpoints."""
