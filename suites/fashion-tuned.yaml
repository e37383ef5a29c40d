# The same, with the values that tuning chose.
#   kernbench tune fashion --set 'seeds=[0]' --trials 5 --range 0.1,10
# It kept the rate and the weight decay.
extends: fashion.yaml
methods:
  so: {strength: 0.00316}
  srip: {strength: 0.01}
  ocnn: {strength: 0.0316}
  mst: {strength: 0.01}
  eadk: {strength: 0.001}
  orthoreg: {strength: 0.316}
  oni: {rounds: 8}
  svb: {epsilon: 3.12}
  # Not tuned. The chosen strengths are faint, and these show what a penalty does when it is not.
  ocnn-strong: {method: ocnn, strength: 1}
  eadk-strong: {method: eadk, strength: 1}
