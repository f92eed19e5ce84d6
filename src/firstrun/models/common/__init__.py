"""What every family's baseline shares: backbones, heads, fine-tuning, and the modules' bases."""
