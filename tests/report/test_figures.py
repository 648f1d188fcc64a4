from xml.etree import ElementTree

import pytest

from autotune.core.errors import InputError
from autotune.core.system import CAVEATS
from autotune.report.figures import save_heatmaps
from tests.report import summaries


def text_of_figure(run, folder):
    save_heatmaps(run, folder / "figure.svg")
    return " ".join(ElementTree.parse(folder / "figure.svg").getroot().itertext())


@pytest.mark.parametrize(
    ("name", "start"), [("a.png", b"\x89PNG"), ("a.svg", b"<svg"), ("a.PDF", b"%PDF")]
)
def test_the_suffix_chooses_the_format(tmp_path, name, start):
    save_heatmaps(summaries.every_outcome(), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_the_picture_carries_its_caveats_and_legend(tmp_path):
    text = text_of_figure(summaries.every_outcome(), tmp_path)
    for expected in (CAVEATS["loopback"], "allreduce", "4 ranks*", "1.25", "not measured"):
        assert expected in text


def test_users_text_stays_text(tmp_path):
    assert summaries.HOSTILE in text_of_figure(summaries.hostile(), tmp_path)


def test_bad_requests_name_the_remedy(tmp_path):
    with pytest.raises(InputError, match=r"\.png"):
        save_heatmaps(summaries.every_outcome(), tmp_path / "a.jpeg")
    with pytest.raises(InputError, match="no cells"):
        save_heatmaps(summaries.summary(), tmp_path / "a.png")
    assert not list(tmp_path.iterdir())
