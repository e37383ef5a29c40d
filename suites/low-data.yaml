# A tenth of CIFAR-100, with five seeds.
# A regularizer should matter most here: 50 images of each class, which the seed draws.
dataset: cifar100
model: resnet18
seeds: [0, 1, 2, 3, 4]
train_fraction: 0.1
epochs: 200
batch_size: 128
optimizer: nesterov
lr: {peak: 0.1, warmup: 5%, decay: cosine}
weight_decay: 5e-4
augment: [crop, flip]
coefficient: auto
methods: [base, so, dso, srip, ocnn, mst, eadk, eadc, mma, mhe]
