"""Where steps end. B is a backward pass, a letter is an optimizer's call, and | marks a call that ends a step."""

import pytest
from dryepoch.boundaries import Cycle


@pytest.mark.parametrize(
    "marked",
    [
        "Ba|Ba|Ba|",
        "BBa|BBa|BBa|",
        "Ba|bBab|Bab|",
        "Ba|BbBaBb|BaBb|",
        "Ba|aaBaaa|Baaa|",
    ],
    ids=["plain", "accumulation", "two optimizers", "adversarial", "one called for each shard"],
)
def test_steps_end_with_the_last_call_of_the_cycle(marked):
    cycle, found = Cycle(), ""
    for letter in marked.replace("|", ""):
        if letter == "B":
            cycle.backward()
        found += letter + ("|" if letter != "B" and cycle.update(ord(letter)) else "")
    assert found == marked
