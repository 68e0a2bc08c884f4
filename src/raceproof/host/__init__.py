"""Reads launches by running the host side of a file symbolically.

It works on clang's LLVM text rather than its syntax tree: templates, macros, lambdas, conversions and constants are
then already worked out, and each operation says whether it wraps.

    reader        chooses where to start, and repeats until all launches are covered
    following     runs loops round by round, to find launches that certainly happen
    program       indexes the functions, with `symbol_index` and `global_variables`
    interpreter   runs one function on `terms`, with `memory`, `loops` and `calls`, and gives `sites`
    origins       where a pointer may point; `aliasing` says whether two may meet
    relations     says a site in the kernel's own terms, as a `Launch`
    lengths       adds the sizes of its buffers, `tensor_maps` its maps, and `launch_limits` whether CUDA accepts it
"""
