"""A window's bands and interior, against listing every tap."""

from itertools import product

import pytest

from shapes.conv.geometry import Window


def small_windows():
    options = product((1, 2, 5, 9), (1, 2, 3, 6), (1, 2, 4), (1, 2, 7), (0, 1, 8), (0, 2, 8), (False, True))
    return [window for values in options if (window := Window(*values)).outputs > 0]


def positions(window, output):
    return [output * window.stride - window.before + tap * window.dilation for tap in range(window.kernel)]


@pytest.mark.parametrize("count_padding", [False, True])
def test_bands_cover_each_output_once_with_its_own_taps(count_padding):
    for window in small_windows():
        bands = window.bands(count_padding)
        outputs = [(output, band) for band in bands for output in range(band.start, band.stop)]
        assert [output for output, _ in outputs] == list(range(window.outputs)), window
        for output, band in outputs:
            inside = [tap for tap, at in enumerate(positions(window, output)) if 0 <= at < window.size]
            padded = sum(at < window.size + window.after for at in positions(window, output))
            assert list(range(band.first_tap, band.first_tap + band.taps)) == inside, window
            assert band.divisor == (padded if count_padding else len(inside)), window


def test_the_interior_is_where_every_tap_is_inside():
    for window in small_windows():
        inside = [i for i in range(window.outputs) if all(0 <= p < window.size for p in positions(window, i))]
        assert [window.interior.start + i for i in range(window.interior.count)] == inside, window


def test_bands_do_not_grow_with_the_image_or_its_padding():
    assert len(Window(10**12, 3, before=10**9, after=10**9).bands()) == 7
