"""Triton kernels that work on one row of a tensor, each safe one with a racy twin."""

from dataclasses import replace

import pytest

from python_kernels import PythonSource

pytest.importorskip("triton")


def least_specialised(tmp_path, text, checks=("races",)):
    source = PythonSource(tmp_path, text, checks=checks)
    source.prepared = replace(source.prepared, kernels=source.prepared.kernels[:1])
    return source.results()[0]


@pytest.mark.parametrize(("row", "verdict"), [("tl.program_id(0)", "race-free"), ("0", "race")])
def test_copies_of_a_small_tile_write_one_result_of_a_reduction(tmp_path, row, verdict):
    text = f"""
        @triton.jit
        def normalise(x, rounds):
            places = x + {row} * 64 + tl.arange(0, 64)
            for _ in range(rounds):
                values = tl.load(places)
                tl.store(places, values / tl.sum(values))
                tl.debug_barrier()

        def run(rounds):
            normalise[(2,)](torch.rand(128), rounds, num_warps=8)
        """
    result = least_specialised(tmp_path, text)
    assert result.verdict == verdict
    assert all(each.element.startswith("x[") for each in result.findings)


@pytest.mark.parametrize(("step", "verdict"), [(1024, "race-free"), (1023, "race")])
def test_a_swizzled_transpose_is_left_to_the_compiler(tmp_path, step, verdict):
    text = f"""
        @triton.jit
        def transpose(x, out):
            places = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
            tl.store(out + tl.program_id(0) * {step} + places, tl.trans(tl.load(x + places)) + tl.program_id(0))

        transpose[(2,)](torch.rand(1024), torch.empty(2048))
        """
    assert least_specialised(tmp_path, text).verdict == verdict


@pytest.mark.parametrize(("barrier", "verdict"), [("tl.debug_barrier()", "conditional"), ("pass", "race")])
def test_a_label_has_to_stay_in_a_row_of_constant_length(tmp_path, barrier, verdict):
    text = f"""
        @triton.jit
        def subtract(x, labels):
            row = x + tl.program_id(0) * 128
            chosen = tl.load(row + tl.load(labels + tl.program_id(0)))
            {barrier}
            tl.store(row + tl.arange(0, 128), chosen)

        def run(labels):
            subtract[(4,)](torch.rand(512), labels)
        """
    result = least_specialised(tmp_path, text)
    assert (result.verdict, result.conditions) == (verdict, ("range(labels, 0, 128)",) * (verdict == "conditional"))


@pytest.mark.parametrize(("head", "verdict"), [("tl.program_id(1)", "conditional"), ("0", "race")])
def test_keys_may_be_shaped_unlike_queries(tmp_path, head, verdict):
    text = f"""
        @triton.jit
        def clear(k, batch_stride, head_stride):
            start = tl.program_id(0) * batch_stride + {head} * head_stride
            tl.store(k + start + tl.arange(0, 128), tl.program_id(0) + tl.program_id(1))

        def run(q, k):
            batches, heads, _ = q.shape
            assert k.dim() == 3
            clear[(batches, heads)](k, k.stride(0), k.stride(1))
        """
    assert least_specialised(tmp_path, text).verdict == verdict


@pytest.mark.parametrize(("indices", "has_finding"), [("slots", True), ("slots.clamp(0, 7)", False)])
def test_no_fault_is_shown_on_indices_that_the_wrapper_computes(tmp_path, indices, has_finding):
    text = f"""
        @triton.jit
        def gather(x, slots, out):
            tl.store(out + tl.program_id(0), tl.load(x + tl.load(slots + tl.program_id(0)) + 1))

        def run(slots: torch.Tensor):
            gather[(2,)](torch.rand(9), {indices}, torch.empty(2))
        """
    memory = least_specialised(tmp_path, text, ("memory",)).memory
    assert (memory.verdict, bool(memory.findings)) == ("conditional", has_finding)


@pytest.mark.parametrize(("channels", "is_doubted"), [("channels", True), ("x.shape[0]", False)])
def test_two_defaults_may_not_fit_each_other(tmp_path, channels, is_doubted):
    text = f"""
        @triton.jit
        def clear(x, CHANNELS: tl.constexpr, WIDTH: tl.constexpr):
            for channel in range(CHANNELS):
                tl.store(x + channel * WIDTH, 0.0)

        def run(x, channels):
            clear[(1,)](x, {channels}, x.shape[1])
        """
    assert bool(PythonSource(tmp_path, text).launches()[0].doubt) == is_doubted


def test_staging_is_also_removed_after_a_load_that_only_some_copies_need(tmp_path):
    text = """
        @triton.jit
        def transpose(x, out, count):
            places = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
            tl.store(out + places, tl.trans(tl.load(x + places)))
            tl.store(count, tl.load(count) + 1)
            tl.store(out + 1024 + places, tl.trans(tl.load(x + 1024 + places)))

        transpose[(1,)](torch.rand(2048), torch.empty(2048), torch.zeros(1))
        """
    result = least_specialised(tmp_path, text, ("races", "memory"))
    assert (result.verdict, result.memory.verdict) == ("race-free", "safe")
