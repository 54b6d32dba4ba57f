"""Kidney function: the eGFR, and KDIGO's categories of it and of albuminuria."""

from bisect import bisect_right
from typing import Literal

from agents.core.errors import NotApplicable
from agents.core.tool import tool

__all__ = ["ADULT", "CKD_EPI", "GFR_FLOORS", "GFR_STAGES", "cockcroft_gault", "egfr", "gfr_stage"]

ADULT = 18
GFR_STAGES = ("G1", "G2", "G3a", "G3b", "G4", "G5")
GFR_FLOORS = (90, 60, 45, 30, 15)
CKD_EPI = {"female": (0.7, -0.241, 1.012), "male": (0.9, -0.302, 1.0)}
"""The knot in mg/dL, the exponent below it, and the factor."""


@tool
def egfr(age: float, sex: Literal["female", "male"], creatinine: float) -> float:
    """An adult's eGFR in mL/min/1.73m² by CKD-EPI 2021, from age in years and serum creatinine in mg/dL.

    It holds only while creatinine is steady.
    """
    if age < ADULT:
        raise NotApplicable("CKD-EPI 2021 is for adults.")
    if creatinine <= 0:
        raise ValueError("Creatinine must be above zero.")
    knot, slope, factor = CKD_EPI[sex]
    ratio = creatinine / knot
    return float(142 * ratio ** (slope if ratio < 1 else -1.2) * 0.9938**age * factor)


def gfr_stage(value: float) -> int:
    """An eGFR's place in GFR_STAGES, counted from 1."""
    return len(GFR_STAGES) - bisect_right(GFR_FLOORS[::-1], value)


def cockcroft_gault(
    age: float, sex: Literal["female", "male"], weight_kg: float, creatinine_mg_dl: float
) -> float:
    """Creatinine clearance in mL/min, by which drug labels state their limits."""
    return (140 - age) * weight_kg / (72 * creatinine_mg_dl) * (0.85 if sex == "female" else 1)
