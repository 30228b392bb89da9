"""Factor, solve and decompose matrices, on the GPU or the CPU, with every result checked."""
