import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cds_service.nesting import nested_beyond

TEXT = st.text('[]{}"\\a é', max_size=80)
JSON = st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=15)


def depth(value):
    if isinstance(value, str):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(JSON)
def test_the_depth_is_exact_whatever_the_strings_hold(value):
    body = json.dumps([value], ensure_ascii=False).encode()
    assert nested_beyond(body, depth(value))
    assert not nested_beyond(body, depth(value) + 1)


@pytest.mark.parametrize("length", range((1 << 17) - 6, (1 << 17) + 1))
def test_a_string_may_span_the_pieces_that_a_body_is_read_in(length):
    body = json.dumps([["]" * length, [["x"]]]]).encode()
    assert nested_beyond(body, 3)
    assert not nested_beyond(body, 4)
