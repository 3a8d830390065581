"""The cases that are compared together, and their sizes on each kind of device."""

SIMULATIONS = ["mpm2d", "mpm3d", "cloth", "robot", "wave"]
K, M = 2**10, 2**20
# The sizes of each program on a CPU, and on a GPU.
Sizes = dict[str, tuple[list[int], list[int]]]
SUITES: dict[str, Sizes] = {
    "everyday": {
        "nbody": ([K], [K, 16 * K]),
        "mlp": ([256, 4 * K], [256, 64 * K]),
        "lbm": ([256], [256, 2 * K]),
        "heat-value": ([96], [384]),
        "heat": ([96], [96, 384]),
        "heat-hvp": ([96], [256]),
        "poisson": ([256], [256, 2 * K]),
        "spheres": ([8 * K], [8 * K, 256 * K]),
        "sort": ([M], [16 * M]),
        "scan": ([4 * M], [16 * M]),
        "launches": ([100_000], [100_000]),
        "ensemble": ([8 * K], [8 * K, M]),
        "softmax": ([M], [M]),
        "contacts": ([M], [M]),
        "transfer": ([16 * M], [16 * M]),
    },
    "assorted": {
        "rays": ([32, 128], [64, 512]),
        "cnn": ([32, 128], [32, 512]),
        "attention": ([256, 2 * K], [256, 8 * K]),
        "sph": ([32, 128], [64, 512]),
        "pic": ([16 * K, 256 * K], [16 * K, 4 * M]),
        "implicit": ([32, 128], [32, 512]),
        "shallow": ([64, 384], [128, 2 * K]),
        "half": ([128, K], [256, 4 * K]),
        "band": ([64, 160], [64, 512]),
        "table": ([4 * K, 256 * K], [4 * K, M]),
        "histogram": ([64 * K, 4 * M], [64 * K, 16 * M]),
    },
    "surveys": {"survey2d": ([2], [2, 16]), "survey3d": ([64], [64, 200])},
}
PROGRAMS = [name for suite in SUITES.values() for name in suite]
SURVEYS = list(SUITES["surveys"])
TWINS = [name for name in PROGRAMS if name not in SURVEYS]


def expand(word: str, device: str) -> list[str]:
    """The cases that a suite or a program stands for. Any other word is a case itself."""
    if word == "simulations":
        return SIMULATIONS
    return (
        [
            f"{name}:{size}"
            for suite, programs in SUITES.items()
            for name, (on_cpu, on_gpu) in programs.items()
            if word in (suite, name)
            for size in (on_cpu if device == "cpu" else on_gpu)
        ]
        if word in (*SUITES, *PROGRAMS)
        else [word]
    )


def suite_of(case: str) -> str:
    name = case.partition(":")[0]
    return next((suite for suite in SUITES if name in SUITES[suite]), "simulations")
