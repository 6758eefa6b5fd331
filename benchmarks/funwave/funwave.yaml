# FUNWAVE-TVD on the levee's whole basin, as a wall along its middle changes d*. Each input is a (y, x) plane.
command: [funwave]
templates: [ETA, U, V, DEPTH, OBSTACLE]
files: [input.txt, STATIONS]
success: {pattern: Normal Termination}
outputs:
  d_star: {function: "gauge:d_star", units: m}
timeout: 30 min
