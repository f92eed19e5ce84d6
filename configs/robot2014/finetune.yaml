# For a CUDA workstation: both backbones are fine-tuned.
backbone: vit_large_patch16_siglip_256.v2_webli
depth_backbone: vit_base_patch14_dinov2.lvd142m
image_size: 256
depth_size: 224
finetune: true
epochs: 10
backbone_lr: 2e-5
layer_decay: 0.85
averaging: 0.2
tta: 2
refit: false
total_batch: 32
