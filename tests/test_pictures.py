from hypothesis import given
from hypothesis import strategies as st

from stylegan_fast.pictures import shortened, shortened_apart

NAME = "ffhq256_baseline_{}_mirror_augment_color_translation_cutout"


@given(st.lists(st.text("01_", max_size=20), unique=True, max_size=6))
def test_names_that_differ_get_labels_that_differ(middles):
    assert len(set(shortened_apart([NAME.format(middle) for middle in middles], 40))) == len(middles)


def test_only_labels_that_would_be_confused_grow():
    first, _, other = shortened_apart([NAME.format("lr0.001"), NAME.format("lr0.003"), "x" * 99], 40)
    assert "lr0.001" in first
    assert other == shortened("x" * 99, 40)
