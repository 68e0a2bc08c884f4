// expect: unknown
// args: --arch sm_90
// why: valid CUDA, so the file must compile; a cluster is proved only for a given block size
#include <cooperative_groups.h>
__global__ void __cluster_dims__(2, 1, 1) k() { cooperative_groups::this_cluster().sync(); }
