"""The C signatures of the routines that CuPy has no binding for. A test holds them against CUDA's headers.

One letter an argument: p is a pointer or a handle, i an int or an enum, l an int64_t and z a size_t.
A typed routine is listed once, under its real name and without its type letter.
"""

TYPED = {
    "cusolverDn": {
        "laswp": "pipiiipi",
        "orgbr_bufferSize": "piiiipipp",
        "orgbr": "piiiipippip",
        "sytrd_bufferSize": "piipipppp",
        "sytrd": "piipippppip",
        "orgtr_bufferSize": "piipipp",
        "orgtr": "piipippip",
        "ormtr_bufferSize": "piiiiipippip",
        "ormtr": "piiiiipippipip",
        "sygvd_bufferSize": "piiiipipipp",
        "sygvd": "piiiipipippip",
        "sygvj_bufferSize": "piiiipipippp",
        "sygvj": "piiiipipippipp",
    },
    "cublas": {
        "geqrfBatched": "piipippi",
        "syrk": "piiiippippi",
    },
}

UNTYPED = {
    "cusolverDnXsytrs_bufferSize": "pilliplpiplpp",
    "cusolverDnXsytrs": "pilliplpiplpzpzp",
    "cusolverDnXhetrf_bufferSize": "ppiliplpipp",
    "cusolverDnXhetrf": "ppiliplpipzpzp",
    "cusolverDnXhetrs_bufferSize": "ppilliplpiplpp",
    "cusolverDnXhetrs": "ppilliplpiplpzpzp",
    "cusolverDnXsyevBatched_bufferSize": "ppiiliplipippl",
    "cusolverDnXsyevBatched": "ppiiliplipipzpzpl",
    "cusolverRfCreate": "p",
    "cusolverRfDestroy": "p",
    "cusolverRfSetMatrixFormat": "pii",
    "cusolverRfSetResetValuesFastMode": "pi",
    "cusolverRfSetupHost": "iipppipppipppppp",
    "cusolverRfAnalyze": "p",
    "cusolverRfResetValues": "iipppppp",
    "cusolverRfRefactor": "p",
    "cusolverRfSolve": "pppipipi",
}
