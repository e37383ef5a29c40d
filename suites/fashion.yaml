# 1,200 Fashion-MNIST images: a study for two cores.
# They are at half their size, with no augmentation. A plain network learns them by heart, so what is left to gain
# is in how it generalises. This is the start for `kernbench tune`; fashion-tuned.yaml has what that found.
dataset: fashion-mnist
image_size: 14
train_fraction: 0.02
model: resnet8
seeds: [0, 1, 2, 3, 4]
epochs: 20
batch_size: 32
lr: {peak: 0.1, warmup: 1, decay: cosine}
weight_decay: 5e-3
augment: []
coefficient: auto
methods:
  [base, so, srip, ocnn, mst, eadk, orthoreg, orthogonal-init, spectral-norm, weight-standardization, oni, svb]
