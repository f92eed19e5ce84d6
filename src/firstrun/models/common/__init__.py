"""What the families share: backbones, heads, augmentation, the bank of heads, fine-tuning, and the base module."""
