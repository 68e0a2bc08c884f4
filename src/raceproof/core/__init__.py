"""What every other package may use. Nothing here knows how a kernel is compiled or checked."""
