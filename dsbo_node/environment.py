"""Variables that must be set before torch and gRPC are imported."""

import os


def node_environment(threads: int) -> dict[str, str]:
    return {
        # Each process would take all cores, and the count of threads changes a sum's bits.
        "OMP_NUM_THREADS": str(threads),
        "MKL_NUM_THREADS": str(threads),
        "OPENBLAS_NUM_THREADS": "1",
        "GRPC_VERBOSITY": os.environ.get("GRPC_VERBOSITY", "NONE"),
        "GRPC_ENABLE_FORK_SUPPORT": "0",  # nodes are forked before gRPC starts
    }
