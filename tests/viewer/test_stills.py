from leaksim.viewer.stills import render_worst_episodes


def test_worst_episodes_render_as_distinct_png_images(sweep_run):
    png_by_caption = render_worst_episodes(sweep_run, 2)
    assert [caption[:4] for caption in png_by_caption] == ["1 of", "2 of"]
    assert len(set(png_by_caption.values())) == 2
    assert all(png.startswith(b"\x89PNG") for png in png_by_caption.values())
