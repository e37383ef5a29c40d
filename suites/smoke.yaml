# The thesis's methods on digits, in a minute, offline.
dataset: digits
model: resnet8
epochs: 10
batch_size: 64
lr: {0: 0.1, 4: 0.02, 8: 4e-3}
augment: []
coefficient: 1e-3
methods: [base, so, dso, mc, srip, ocnn, ph0, mst, eadk, eadc]
