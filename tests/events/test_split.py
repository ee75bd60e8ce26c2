import numpy as np
import pytest

from surrogate_core.events import bundled_sample, iter_events, split_events


@pytest.fixture(scope="module")
def events():
    return next(iter_events(bundled_sample("w2j"), size=2000))[:2000]


def leading_px(events):
    return events.particles["px"][events.offsets[1:] - 1].tolist()


def test_every_event_goes_to_one_side_in_the_given_shares(events):
    split = split_events(events, 0)
    assert [len(side) for side in split] == [1400, 200, 400]
    assert sorted(px for side in split for px in leading_px(side)) == sorted(leading_px(events))
    assert (
        leading_px(split.test) == leading_px(split_events(events, 0).test) != leading_px(split_events(events, 1).test)
    )


def test_copies_of_an_event_stay_on_one_side(events):
    split = split_events(events[np.arange(6000) % 2000], 0)
    training, validation, test = (set(leading_px(side)) for side in split)
    assert not (training & test or training & validation or validation & test)
    np.testing.assert_allclose([len(side) / 6000 for side in split], [0.7, 0.1, 0.2], atol=0.01)


def test_events_without_particles_are_divided_like_any_others(events):
    split = split_events(events.keep_particles(events.event_index % 2 == 0), 0)
    np.testing.assert_allclose([(side.counts == 0).mean() for side in split], 0.5, atol=0.1)
