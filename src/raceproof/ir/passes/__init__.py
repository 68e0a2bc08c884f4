"""Makes an inlined kernel small. No pass adds, drops, merges or reorders an access that another thread could see."""
