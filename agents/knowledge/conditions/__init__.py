"""Conditions and the findings that tell them apart. docs/agents/conditions.md describes the files."""

from agents.knowledge.conditions.loading import CONDITIONS, load
from agents.knowledge.conditions.model import Bands, Condition, Conditions, Finding, Measure, Rule, Urgency

__all__ = ["CONDITIONS", "Bands", "Condition", "Conditions", "Finding", "Measure", "Rule", "Urgency", "load"]
