"""The hadronic study: the paper's conditional flow, a kinematic two-body model, and whole final states."""
