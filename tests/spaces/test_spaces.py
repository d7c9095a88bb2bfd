import json

import numpy as np
import pytest
from gymnasium.spaces import (
    Box,
    Dict,
    Discrete,
    Graph,
    MultiBinary,
    MultiDiscrete,
    OneOf,
    Sequence,
    Text,
    Tuple,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from steadygrad.errors import InputError
from steadygrad.spaces.layout import Layout

shapes = st.lists(st.integers(1, 3), min_size=1, max_size=2).map(tuple)
box_shapes = shapes | st.just(())
leaf_spaces = st.one_of(
    st.builds(Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    shapes.map(lambda shape: MultiDiscrete(np.full(shape, 3), start=np.full(shape, -1))),
    shapes.map(MultiBinary),
    st.builds(
        Box,
        st.sampled_from([-np.inf, -0.1]),
        st.sampled_from([0.7, np.inf]),
        box_shapes,
        st.just(np.float64),
    ),
    st.builds(Box, st.just(0), st.just(1), shapes, st.sampled_from(["f2", "f4", "u1", "?"])),
    st.builds(Box, st.just(-2), st.sampled_from([2, 5000, np.inf]), shapes, st.just(np.int64)),
    st.just(Box(0, 255, (8, 8, 3), np.uint8)),
)
nested_spaces = st.recursive(
    leaf_spaces,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(Dict)
        | st.dictionaries(st.integers(0, 2), inner, min_size=1).map(Dict)
    ),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(nested_spaces, st.sampled_from(["observation", "action"]))
def test_any_space_survives_the_round_trips(space, role):
    layout = Layout.from_space(space, role)
    space.seed(0)
    arrays = layout.split(space.sample())
    assert [(a.shape, a.dtype) for a in arrays] == [(p.shape, p.host_dtype) for p in layout.parts]

    batch = [np.stack([array, array]) for array in arrays]
    for member in [layout.join(arrays), *layout.join_each(batch)]:
        assert space.contains(member)
        assert [leaf.dtype for leaf in layout.leaves(member)] == [p.dtype for p in layout.parts]
        np.testing.assert_equal(layout.split(member), arrays)
    np.testing.assert_equal(layout.split(layout.join(batch), batch_ndim=1), tuple(batch))

    loaded = Layout.from_json(json.loads(json.dumps(layout.to_json(), allow_nan=False)))
    assert loaded == layout and hash(loaded) == hash(layout)
    assert all(part.describe() for part in layout.parts)


@pytest.mark.parametrize("value", [-3e38, np.float32(-0.1), np.float32(0.3), np.inf])
@pytest.mark.parametrize(
    "space",
    [
        Box(-0.1, 0.3, (1,), np.float64),
        Box(-np.inf, np.inf, (1,), np.float16),
        Box(-np.inf, np.inf, (1,), np.int64),
        Box(0, 10_000, (1,), np.int32),
    ],
)
def test_join_stays_inside_bounds_that_float32_cannot_hold(space, value):
    assert space.contains(Layout.from_space(space, "action").join([np.float32([value])]))


@pytest.mark.parametrize(
    ("space", "as_observation", "as_action"),
    [
        (Discrete(3, start=-1), "choice", "choice"),
        (MultiBinary(3), "box", "choice"),
        (Box(0, 4, (2,), np.int32), "box", "choice"),
        (Box(0, 10**6, (2,), np.int32), "box", "box"),
        (Box(0, 255, (128,), np.uint8), "box", "choice"),
        (Box(0, 255, (7, 7, 3), np.uint8), "box", "choice"),
        (Box(0, 2, (10, 10), np.uint8), "box", "choice"),
        (Box(0, 255, (10, 10), np.uint8), "image", "choice"),
    ],
)
def test_how_a_space_is_read(space, as_observation, as_action):
    assert Layout.from_space(space, "observation").parts[0].kind == as_observation
    assert Layout.from_space(space, "action").parts[0].kind == as_action


@pytest.mark.parametrize(
    ("shape", "channels_first"),
    [
        ((84, 84), False),
        ((210, 160, 3), False),
        ((10, 10, 16), False),
        ((4, 96, 96, 3), False),
        ((3, 60, 80), True),
        ((16, 10, 10), True),
        ((4, 3, 32, 32), True),
    ],
)
def test_images_stay_uint8_and_know_their_channels(shape, channels_first):
    (part,) = Layout.from_space(Box(0, 255, shape, np.uint8), "observation").parts
    assert (part.kind, part.stored_dtype, part.channels_first) == ("image", "u1", channels_first)


def test_the_largest_float_means_no_bound():
    limit = np.finfo(np.float32).max
    (part,) = Layout.from_space(Box(-limit, limit, (1,)), "action").parts
    assert (part.low, part.high) == ((-np.inf,), (np.inf,))


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (Text(5), "is Text"),
        (Dict(a=Tuple([Sequence(Discrete(2))])), r"at a\[0\] is Sequence"),
        (Graph(Discrete(2), None), "is Graph"),
        (OneOf([Discrete(2)]), "is OneOf"),
        (None, "is NoneType"),
        (Discrete(10**12), "1,000,000,000,000 options"),
        (Discrete(2, start=2**40), "32 bits"),
        (Dict(), "empty"),
    ],
)
def test_other_spaces_are_refused_by_name(space, message):
    with pytest.raises(InputError, match=message):
        Layout.from_space(space, "observation")


MIXED = Layout.from_space(Dict(move=Discrete(3, start=-1), speed=Box(0, 1, (2,))), "action")


def test_split_matches_keys_and_copies():
    speed = np.float32([0.5, 1])
    arrays = MIXED.split({"speed": speed, "move": -1})
    speed[:] = 0
    np.testing.assert_equal(arrays, (-1, [0.5, 1]))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"move": 0}, "speed is missing"),
        (np.zeros(3), "move is missing"),
        ({"move": 0, "speed": 0.5}, r"speed has shape \(\), not \(2,\)"),
        ({"move": 0, "speed": None}, "speed is not an array of numbers"),
        ({"move": 2, "speed": [0, 0]}, "move holds 2, which is not an integer from -1 to 1"),
        ({"move": 0.5, "speed": [0, 0]}, "move holds 0.5"),
    ],
)
def test_split_says_what_is_wrong(value, message):
    with pytest.raises(InputError, match=message):
        MIXED.split(value)


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (Discrete(3), np.int8([1, 0, 1]), "101"),
        (Discrete(3), [False, True, False], "010"),
        (MultiDiscrete([2, 3]), [1, 0, 0, 1, 1], "10011"),
        (MultiDiscrete([2, 3]), (np.int8([1, 0]), np.int8([0, 1, 1])), "10011"),
        (MultiBinary(2), [True, False, True, True], "1011"),
        (MultiBinary(3), np.int8([0, 1, 2]), "100111"),
        (Tuple([Discrete(2), Box(0, 1), Discrete(2)]), ([0, 1], None, None), "0111"),
        (Tuple([Discrete(2), Box(0, 1), Discrete(2)]), (0, 1, 1, 0), "0110"),
        (Dict(a=Discrete(2), b=Discrete(3), c=Box(0, 1)), {"b": [0, 0, 1], "a": [1, 0]}, "10001"),
    ],
)
def test_masks_in_every_form(space, mask, expected):
    layout, expected = Layout.from_space(space, "action"), [digit == "1" for digit in expected]
    assert layout.read_mask(mask).tolist() == expected
    assert layout.read_mask([mask, mask], batch_ndim=1).tolist() == [expected, expected]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([1, 1], "has 2 entries. It needs 5"),
        ([1, 1, 0, 0, 0], "no legal action"),
        ([0, -np.inf, 0, 0, -np.inf], "only 1"),
    ],
)
def test_bad_masks(mask, message):
    with pytest.raises(InputError, match=message):
        Layout.from_space(MultiDiscrete([2, 3]), "action").read_mask(mask)
