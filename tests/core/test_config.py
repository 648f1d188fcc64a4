import pickle
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.core.config import DEFAULT, Config
from autotune.core.errors import InputError

NAMES = st.text("abc_", min_size=1, max_size=5)


@given(st.dictionaries(NAMES, NAMES | st.integers(0, 2**40)))
def test_text_and_identity_ignore_order(values):
    config = Config(values)
    assert {config: 1}[Config(dict(reversed(values.items())))]
    assert Config.parse(str(config)) == config


def test_spelling_and_labels():
    config = Config.parse(" segment_bytes = 65536; fanout=2;algorithm=chain; ")
    assert str(config) == "algorithm=chain;fanout=2;segment_bytes=65536"
    assert config.label() == "chain, fanout 2, 64 KiB segments"
    assert (
        Config.parse("chunk_bytes=0;lanes=0;UCX_X=0").label() == "UCX_X=0, no chunks, lanes auto"
    )
    assert Config.parse("Default") == DEFAULT


@pytest.mark.parametrize(
    "text", ["", "ring", "a=", "=1", "a=1;a=2", "a=x,b=2", "a=x b=2", "a=x\ny"]
)
def test_bad_text(text):
    with pytest.raises(InputError, match="not a configuration"):
        Config.parse(text)


def test_one_from_another_process_is_the_same_key():
    code = (
        "import pickle, sys; from autotune.core.config import Config;"
        "sys.stdout.buffer.write(pickle.dumps(Config({'algorithm': 'ring'})))"
    )
    sent = subprocess.check_output([sys.executable, "-c", code], env={"PYTHONHASHSEED": "7"})
    assert pickle.loads(sent) in {Config({"algorithm": "ring"})}
