"""The SMART app: its launch, and the pages on which a clinician judges a finding."""
