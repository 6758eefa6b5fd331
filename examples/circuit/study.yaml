# Resistors of ± 5% and a capacitor of ± 20%. The corner's exact mean is 322.93 Hz.
model: filter.yaml
inputs:
  r1: {distribution: uniform, low: 950, high: 1050}
  r2: {distribution: uniform, low: 950, high: 1050}
  c: {distribution: uniform, low: 0.8e-6, high: 1.2e-6}
members: 256
design: sobol
exceedance: {corner: [380]}
