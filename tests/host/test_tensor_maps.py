"""Tensor maps and clusters, as host code or settings give them."""

import pytest

from projects import launches, write
from raceproof.core.errors import InputError
from raceproof.core.expression import Name, Number, show
from raceproof.frontend import CompileOptions
from raceproof.project import Request

HOPPER = Request(options=CompileOptions(arch="sm_90"))
SOURCE = """
#include <cuda.h>
#include <cudaTypedefs.h>
#define KERNEL(name) __global__ void name(const __grid_constant__ CUtensorMap map, float *out, int n) { *out = n; }
int opaque();
template <class Encoder> static CUtensorMap made(Encoder encode, float *data, int n, unsigned rows) {
  CUtensorMap map;
  cuuint64_t sizes[] = {64, cuuint64_t(n)}, strides[] = {256};
  cuuint32_t box[] = {32, rows}, steps[] = {1, 1};
  encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, data, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
         CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}
#define MAP(rows) made(cuTensorMapEncodeTiled, data, n, rows)

KERNEL(by_value) KERNEL(by_entry_point) KERNEL(cached) KERNEL(either) KERNEL(in_place) KERNEL(overlapping)
KERNEL(readdressed) KERNEL(given)
struct Both { int n; CUtensorMap first, second; };
__global__ void in_struct(const __grid_constant__ Both both) {}
__global__ void by_pointer(const CUtensorMap *map) {}
__constant__ CUtensorMap constant_map;
__global__ void by_name(const void **out) { *out = &constant_map; }
CUtensorMap kept;
void run(float *data, float *out, int n, CUtensorMap unknown) {
  if (n < 1) return;
  by_value<<<1, 1>>>(MAP(8), out, n);
  PFN_cuTensorMapEncodeTiled_v12000 encode;
  cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", (void **)&encode, cudaEnableDefault);
  by_entry_point<<<1, 1>>>(made(encode, data, n, 8), out, n);
  if (opaque()) kept = MAP(8);
  cached<<<1, 1>>>(kept, out, n);
  either<<<1, 1>>>(opaque() ? MAP(8) : MAP(16), out, n);
  in_place<<<1, 1>>>(MAP(8), data, n);
  overlapping<<<1, 1>>>(MAP(8), data + 1, n);
  CUtensorMap map = MAP(8), *copy;
  in_struct<<<1, 1>>>({n, map, MAP(16)});
  cudaMalloc(&copy, sizeof map);
  cudaMemcpy(copy, &map, sizeof map, cudaMemcpyHostToDevice);
  by_pointer<<<1, 1>>>(copy);
  cudaMemcpyToSymbol(constant_map, &map, sizeof map);
  by_name<<<1, 1>>>(nullptr);
  cuTensorMapReplaceAddress(&map, out);
  readdressed<<<1, 1>>>(map, out, n);
  given<<<1, 1>>>(unknown, out, n);
}

__global__ void paired() {}
__global__ void optional() {}
__global__ void any_size() {}
void clusters(int n) {
  cudaLaunchAttribute attributes[2];
  attributes[0].id = cudaLaunchAttributePriority;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {2, 1, 1};
  cudaLaunchConfig_t config = {4, 32, 0, 0, attributes, 2};
  cudaLaunchKernelEx(&config, paired);
  config.numAttrs = n ? 2 : 1;
  cudaLaunchKernelEx(&config, optional);
  config.numAttrs = 2, attributes[1].val.clusterDim.x = n;
  cudaLaunchKernelEx(&config, any_size);
}
"""
STATED = """
#include <cuda.h>
__global__ void k(const __grid_constant__ CUtensorMap image, int height) {}
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    return launches(write(tmp_path_factory.mktemp("maps"), {"a.cu": SOURCE}), HOPPER)


@pytest.mark.parametrize("name", ["by_value", "by_entry_point"])
def test_a_map_has_what_was_encoded(read, name):
    layout = read[name][0].tensor_maps["map"]
    assert (layout.element_type, layout.box, layout.swizzle) == ("FLOAT32", (32, 8), 128)
    assert (layout.sizes, layout.strides) == ((Number(64), Name("n")), (Number(256),))
    assert not any("encoded" in each for each in read[name][0].premises)


def test_a_cached_map_may_have_the_sizes_of_an_earlier_call(read):
    (launch,) = read["cached"]
    assert (launch.tensor_maps["map"].box, launch.tensor_maps["map"].sizes) == ((32, 8), (Number(64), None))
    assert any("is one that is encoded at" in each for each in launch.premises)


def test_maps_in_structs_device_memory_and_variables(read):
    boxes = {
        name: each.box for k in ("in_struct", "by_pointer", "by_name") for name, each in read[k][0].tensor_maps.items()
    }
    assert boxes == {"both.first": (32, 8), "both.second": (32, 16), "map": (32, 8), "constant_map": (32, 8)}


def test_a_map_names_the_buffer_that_it_addresses(read):
    assert {read[name][0].tensor_maps["map"].buffer for name in ("in_place", "readdressed")} == {"out"}
    assert read["by_value"][0].tensor_maps["map"].buffer != "out"
    maps = read["in_struct"][0].tensor_maps
    assert maps["both.first"].buffer == maps["both.second"].buffer


@pytest.mark.parametrize("name", ["either", "overlapping", "given"])
def test_a_map_that_cannot_be_described_is_left_out(read, name):
    assert not any("map" in launch.tensor_maps for launch in read[name])


def test_clusters(read):
    clusters = {name: {each.cluster for each in read[name]} for name in ("paired", "optional", "any_size", "by_value")}
    assert clusters == {
        "paired": {(2, 1, 1)},
        "optional": {(2, 1, 1), (1, 1, 1)},
        "any_size": {None},
        "by_value": {(1, 1, 1)},
    }


def stated(folder, table):
    return launches(write(folder, {"a.cu": STATED, "raceproof.toml": f"[kernels.k]\ncluster = 2\n{table}"}), HOPPER)


def test_settings_state_a_map(tmp_path):
    table = 'tensor-maps.image = { type = "FLOAT16", box = [64, 8], sizes = [64, "2 * height"], swizzle = 128 }'
    (launch,) = stated(tmp_path, table)["k"]
    layout = launch.tensor_maps["image"]
    assert (launch.cluster, layout.element_bytes, layout.box, layout.strides) == ((2, 1, 1), 2, (64, 8), (None,))
    assert list(map(show, layout.sizes)) == ["64", "2 * height"]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('image = { type = "float", box = [8] }', "image.type: must be one of UINT8"),
        ('image = { type = "UINT8" }', "image.box: is missing"),
        ('image = { type = "UINT8", box = [8, 8], sizes = [8] }', "a list of 2"),
        ('image = { type = "UINT8", box = [8], sizes = ["width"] }', "has no argument width"),
        ('height = { type = "UINT8", box = [8] }', "no argument or variable height that can be a tensor map"),
    ],
)
def test_a_wrong_map_in_the_settings_is_named(tmp_path, table, words):
    with pytest.raises(InputError, match=words):
        stated(tmp_path, f"tensor-maps.{table}")
