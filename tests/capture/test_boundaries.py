"""Where steps end. A letter is an optimizer's call; | marks one that ends a step, and ! one that starts afresh."""

import pytest
from dryepoch.boundaries import Cycle


@pytest.mark.parametrize(
    "marked",
    ["a|a|a|", "a|b!ab|ab|", "d|d|d|g!dddg|dddg|", "d|g!dddg|", "a|a|b!b|b|", "a|b!" + "a" * 50 + "a!a|"],
    ids=["plain", "two optimizers", "a critic", "a rare one first", "a new phase", "one leaves"],
)
def test_the_last_optimizer_to_appear_ends_the_steps(marked):
    cycle, signs = Cycle(), {"": "", "ends": "|", "restarts": "!"}
    assert "".join(letter + signs[cycle.update(ord(letter))] for letter in marked if letter.isalpha()) == marked
