import pytest

from agents.pipelines.grounding.claims import Claim
from agents.pipelines.grounding.proposals import check_result
from agents.pipelines.grounding.wording import Unfounded


def test_the_span_of_a_search_that_found_nothing_is_no_result():
    nothing = Claim("The chart shows no such examination finding in 50000 days", ("Patient/p1",))
    with pytest.raises(Unfounded, match="says more"):
        check_result("50000", [nothing])


def test_the_age_of_a_value_can_be_the_result():
    assert check_result("6", [Claim("Creatinine 88 µmol/L, 6 days ago", ("Observation/c",))]) == "6"
