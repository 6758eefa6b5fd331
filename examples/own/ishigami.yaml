model: ishigami:rough
correct_with: ishigami:model
members: 16384
design: sobol
inputs:
  x1: &angle {distribution: uniform, low: -3.141592653589793, high: 3.141592653589793}
  x2: *angle
  x3: *angle
exceedance: {y: [10]}
sensitivity: true
