# ngspice as a model. With R = r1 r2 / (r1 + r2), the exact answers are
#   gain = r2 / (r1 + r2),   corner = 1 / (2π R c),   step = gain (1 - exp(-time / (R c))).
command: [ngspice, -b, -n, filter.cir]
templates: [filter.cir]
outputs:
  gain: {file: stdout, pattern: '^v\(out\) = (\S+)'}
  corner: {file: stdout, pattern: '^corner\s*=\s*(\S+)', units: Hz}
  step: {file: step.txt, column: v(out), along: time, at: {low: 0.0002, high: 0.004, step: 0.0002}, units: V, along_units: s}
timeout: 30 s
