"""How well models do: on a labelled cohort, on questions about charts, and over time at a site."""
