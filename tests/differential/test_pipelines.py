"""A seeded sample of the campaign on rings of stages."""

from differential.pipeline_comparison import compare_rings
from differential.pipeline_oracle import observe
from differential.pipelines import generate


def test_the_oracle_passes_every_ring_without_a_slip():
    sound = [ring for ring in map(generate, range(60)) if ring.slip == "none"]
    assert {ring.blocks for ring in sound} == {1, 2}
    assert {observe(ring, 10) for ring in sound} == {"clean"}


def test_both_engines_agree_with_the_oracle():
    results = list(compare_rings(list(map(generate, range(12)))))
    assert [each for each in results if each.faults] == []
    assert {each.observed for each in results} == {"clean", "race", "divergence"}
