"""A saved witness brings its launch's tensor maps, which the replay does not read from the host code again."""

from pathlib import Path

from command import raceproof

CASE = Path(__file__).parent.parent / "cases/hopper/tensor_box_overlaps_next_buffer_buggy.cu"


def test_a_witness_keeps_its_tensor_map(tmp_path):
    raceproof("check", CASE, "--arch", "sm_90a", "--checks", "races", "--timeout", "300", "--save-witness", tmp_path)
    (witness,) = tmp_path.glob("*.json")
    assert "two writes of pool[256]" in raceproof("replay", witness).out
