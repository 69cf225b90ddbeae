import subprocess
import sys

import pytest

HELPER = """
from epivot.odometry.kernels import inlined

@inlined
def answer():
    return {}
"""
CALLER = """
from epivot.odometry.helper import answer
from epivot.odometry.kernels import kernel

@kernel
def ask():
    return answer()
"""
ASK = """
import sys, epivot.odometry
epivot.odometry.__path__.append(sys.argv[1])
from epivot.odometry.caller import ask
print(ask(), "cached" if ask.stats.cache_hits else "compiled")
"""


@pytest.mark.slow
def test_a_kernel_is_compiled_again_only_when_a_helper_in_another_file_changes(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    answers = []
    for value in (1, 1, 22):
        (tmp_path / "helper.py").write_text(HELPER.format(value))
        answers.append(subprocess.check_output([sys.executable, "-c", ASK, tmp_path], text=True).strip())
    assert answers == ["1 compiled", "1 cached", "22 compiled"]
