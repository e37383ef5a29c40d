# The angle term against the norm term: Table 5.10.
extends: cifar100.yaml
only: [base, base-wd, eadk, eadc]
methods:
  eadk: &ratios
    sweep:
      ratio: [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1]
  eadc: *ratios
