# For a CUDA workstation. The tuning is brief and gentle: a backbone that knows only five rooms misses new ones.
backbone: vit_large_patch14_reg4_dinov2.lvd142m
finetune: true
epochs: 3
head_epochs: 20
backbone_lr: 5e-6
layer_decay: 0.8
averaging: 0.5
total_batch: 32
