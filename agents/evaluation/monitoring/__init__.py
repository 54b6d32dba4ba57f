"""The statistics behind `chartside monitor`: changes in what a site sends, and calibration over time."""
