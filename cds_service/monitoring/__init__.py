"""Monitoring a tenant from its record. The statistics are in agents.evaluation.monitoring."""
