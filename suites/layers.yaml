# Which layers to regularize: Table 5.9.
# The thesis's F, C1 and C3 are linear, pointwise and conv.
extends: cifar100.yaml
only: [base, base-wd, eadk, eadc]
methods:
  eadk: &layers
    sweep:
      layers: [linear, pointwise, conv, [linear, pointwise], [pointwise, conv], [linear, pointwise, conv]]
  eadc: *layers
