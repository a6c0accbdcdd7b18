"""A program that was written against a release keeps working."""

import pytest

from tests import interface

RELEASED = interface.LISTING.read_text().splitlines()


def test_every_released_name_and_flag_is_still_there():
    assert not interface.breaks(RELEASED, interface.listing())


def test_what_is_new_is_listed_and_documented():
    assert interface.listing() == RELEASED, "run `make reference`"
    assert interface.reference() == interface.REFERENCE.read_text("utf-8"), "run `make reference`"
    things = [thing for _, named in interface.exports() for thing in named.values()]
    assert not [thing for thing in things if callable(thing) and not thing.__doc__]


@pytest.mark.parametrize(
    ("new", "still_works"),
    [
        ("f(a, b=, *, c=)", True),
        ("f(a=, b=, c=, *, d=)", True),
        ("g(a, b=, *, c=)", False),
        ("f(a, b, *, c=)", False),
        ("f(a, *, b=, c=)", False),
        ("f(a, d=, b=, *, c=)", False),
        ("f(a, b=)", False),
        ("f(a, b=, *, c=, d)", False),
        ("f", False),
    ],
)
def test_the_check_tells_an_addition_from_a_break(new, still_works):
    assert (not interface.breaks(["f(a, b=, *, c=)"], [new])) == still_works
