// Stands in for the headers of torch, ATen, c10 and pybind11: enough for kernels, and for the code that launches them.
// What is not here is an error, which recovery treats as it does any missing name.
#pragma once
#pragma clang system_header

#include <algorithm>
#include <array>
#include <cmath>
#include <cuda.h>
#include <iostream>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "cuda_libraries.h"
#include "torch_device.h"
#include "torch_host.h"
