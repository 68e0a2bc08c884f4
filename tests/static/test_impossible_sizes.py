"""Sizes that no launch can have must never give a proof, which would then cover nothing."""

import pytest

from loaded import File
from raceproof.checker.verdict import check_kernel
from raceproof.core.errors import InputError
from raceproof.ir.launch import OPEN, Launch, Rules

SOURCE = File(
    """
#include <assert.h>
__global__ void __cluster_dims__(2, 2) square(int *a) { a[blockIdx.x] = threadIdx.x; }
__global__ void __cluster_dims__(2) odd_grid(int *a) { assert(gridDim.x == 3); a[0] = threadIdx.x; }
__global__ void huge_block(int *a) { assert(blockDim.x == 64 && blockDim.y == 32); a[0] = threadIdx.x; }
""",
    arch="sm_90",
)


def check(name, grid=OPEN):
    return check_kernel(SOURCE[name], Launch(grid=grid), Rules(checks=("races",)))


def test_an_unread_axis_defaults_to_one_cluster():
    result = check("square")
    assert result.verdict == "race"
    assert "gridDim.y == 2" in result.assumptions


def test_a_grid_is_made_of_whole_clusters():
    with pytest.raises(InputError, match=r"gridDim\.x is 3, and square needs whole clusters of 2"):
        check("square", (3, 2, 1))


@pytest.mark.parametrize("name", ["odd_grid", "huge_block"])
def test_assertions_that_no_launch_meets(name):
    with pytest.raises(InputError, match="contradictory assumptions"):
        check(name)
