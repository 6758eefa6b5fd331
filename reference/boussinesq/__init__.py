"""The fully nonlinear Boussinesq equations, as a shallow-water step and a dispersive step. See docs/levee.md."""
