"""Devices, memory, feeding, extraction, fitting and checkpoints, for any nn.Module."""
