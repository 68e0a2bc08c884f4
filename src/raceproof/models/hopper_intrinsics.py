"""NVVM's intrinsics for Hopper and Blackwell, each lowered as the PTX instruction that it stands for."""

from raceproof.ir.values import Value
from raceproof.models.call import Call, Model, external

# `$0` is the first result if there is one, and the arguments follow.
_PTX = {
    r"elect\.sync": "elect.sync $0|$1, $2;",
    r"fence\.proxy\.async": "fence.proxy.async;",
    r"fence\.proxy\.async\.global": "fence.proxy.async.global;",
    r"fence\.proxy\.async\.shared_c\w+": "fence.proxy.async.shared::cta;",
    r"fence\.mbarrier_init\..*": "fence.mbarrier_init.release.cluster;",
    r"fence\.(?:sc|acq_rel)\.cluster": "fence.acq_rel.cluster;",
    r"cp\.async\.bulk\.commit\.group": "cp.async.bulk.commit_group;",
    r"cp\.async\.bulk\.wait\.group": "cp.async.bulk.wait_group $0;",
    r"cp\.async\.bulk\.wait\.group\.read": "cp.async.bulk.wait_group.read $0;",
    r"cp\.async\.bulk\.shared\.cta\.to\.global": "cp.async.bulk.global.shared::cta.bulk_group [$0], [$1], $2;",
    r"wgmma\.fence\..*": "wgmma.fence;",
    r"wgmma\.commit_group\..*": "wgmma.commit_group;",
    r"wgmma\.wait_group\..*": "wgmma.wait_group $0;",
    r"tcgen05\.wait\.ld": "tcgen05.wait::ld;",
    r"tcgen05\.wait\.st": "tcgen05.wait::st;",
    r"tcgen05\.fence\.before\..*": "tcgen05.fence::before_thread_sync;",
    r"tcgen05\.fence\.after\..*": "tcgen05.fence::after_thread_sync;",
    r"(?:setmaxnreg|griddepcontrol|fence\.proxy\.tensormap_generic|cp\.async\.bulk\.(?:tensor\.)?prefetch)\..*": "",
}


def _lowered_as(text: str) -> Model:
    def lower(call: Call) -> list[Value]:
        from raceproof.models.ptx.lowering import lower_assembly

        return lower_assembly(call, text, ",".join(["=r"] * len(call.results) + ["r"] * len(call.arguments)))

    return lower


for _name, _text in _PTX.items():
    external(rf"llvm\.nvvm\.{_name}")(_lowered_as(_text))
