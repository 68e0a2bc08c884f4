"""The shape of C++ source, read from its tokens alone, so that code which does not compile has one too."""
