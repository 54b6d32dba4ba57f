"""One reasoning loop over the toolbox, in any of four wire protocols."""
