# For a CUDA workstation: the organisers' architecture, fine-tuned. The full set needs about 330 GB of cache.
backbone: vit_base_patch14_reg4_dinov2.lvd142m
image_size: 224
finetune: true
epochs: 10
head_epochs: 5
batch_size: 64
total_batch: 256
backbone_lr: 1e-4
layer_decay: 0.85
averaging: 0.25
folds: 20
