# ResNet-18 on CIFAR-100: Table 5.5 of Bae (2022).
# It has the schedules of Table 5.4. The other suites extend it, and it supplies the defaults of any suite.
dataset: cifar100
model: resnet18
seeds: [0, 1, 2]
epochs: 200
batch_size: 256
lr: {0: 0.1, 60: 0.02, 120: 4e-3, 160: 8e-4}
weight_decay: 5e-4
augment: [crop, flip, rotate]
methods:
  base: {}
  # The control: no penalty, but the weight decay that most methods come with.
  base-wd:
    method: base
    weight_decay: &late {0: 1e-8, 20: 5e-4}
  so:
    coefficient: {0: 1e-1, 20: 2e-2, 50: 4e-3, 70: 8e-4, 120: 2e-4}
    weight_decay: {0: 1e-8, 20: 1e-4}
  dso:
    coefficient: {0: 1e-1, 20: 1e-3, 50: 1e-4, 70: 1e-6, 120: 0}
    weight_decay: *late
  srip:
    coefficient: {0: 1e-4, 20: 1e-5, 50: 1e-6, 70: 1e-7, 120: 0}
    weight_decay: {0: 1e-8, 20: 1e-4, 70: 5e-4}
  ocnn:
    coefficient: {0: 1e-2, 20: 2e-3, 50: 4e-4, 70: 8e-5, 120: 0}
    weight_decay: *late
  mst:
    coefficient: {0: 1e-3, 20: 1e-4, 50: 1e-5, 70: 1e-6, 120: 0}
    weight_decay: *late
  eadk:
    coefficient: {0: 2e-1, 20: 1e-3, 50: 1e-4, 70: 1e-6, 120: 0}
    weight_decay: *late
  eadc:
    coefficient: {0: 1e-2, 20: 2e-3, 50: 4e-4, 70: 8e-5, 120: 0}
    weight_decay: *late
