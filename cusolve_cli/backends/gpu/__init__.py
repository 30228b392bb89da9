"""The back end over cuSOLVER and cuBLAS, through CuPy's low-level bindings."""
