from hypothesis import given
from hypothesis import strategies as st

from stylegan_fast.captions import shortened, shortened_apart

NAME = "ffhq256_baseline_{}_mirror_augment_color_translation_cutout"


@given(st.lists(st.text("01_", max_size=200), unique=True, max_size=6))
def test_names_that_differ_get_short_captions_that_differ(middles):
    captions = shortened_apart([NAME.format(middle) for middle in middles], 40)
    assert len(set(captions)) == len(middles)
    assert all(len(caption) <= 40 + len(" (6)") for caption in captions)


def test_only_names_that_would_be_confused_show_their_middles():
    captions = shortened_apart([NAME.format("lr0.001"), NAME.format("lr0.003"), "x" * 99], 40)
    assert captions == ["…lr0.001_mirro…", "…lr0.003_mirro…", shortened("x" * 99, 40)]
