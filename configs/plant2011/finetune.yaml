# For a CUDA workstation with 24 GB or more: DINOv2-L is fine-tuned, averaged, and shown four views of each photo.
backbone: vit_large_patch14_reg4_dinov2.lvd142m
image_size: 336
finetune: true
epochs: 15
head_epochs: 20
batch_size: 24
backbone_lr: 2e-5
layer_decay: 0.85
averaging: 0.25
tta: 4
folds: 10
refit: true
total_batch: 24
