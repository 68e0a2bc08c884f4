// The input from which a prelude with preloaded headers is precompiled.
