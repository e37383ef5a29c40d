# A recipe of today, on a ResNet and a transformer.
# The thesis's coefficients were found for SGD on ResNets, so each run finds its own.
dataset: cifar100
model: [resnet18, vit-tiny]
seeds: [0, 1, 2]
epochs: 200
batch_size: 256
optimizer: adamw
lr: {peak: 1e-3, warmup: 5%, decay: cosine}
weight_decay: 0.05
label_smoothing: 0.1
augment: [crop, flip, mixup, cutmix]
coefficient: auto
methods: [base, so, dso, srip, ocnn, mst, eadk, eadc, mma, mhe]
