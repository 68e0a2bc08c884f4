// expect: unknown
// args: --arch sm_90
// why: valid CUDA; clusters are not modelled, but the file must compile.
#include <cooperative_groups.h>
__global__ void __cluster_dims__(2, 1, 1) k() { cooperative_groups::this_cluster().sync(); }
