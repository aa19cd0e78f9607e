import sys

from benchmarks import runtime

ALL = {
    "round": runtime.round_time,
    "launch": runtime.launch,
    "memory": runtime.memory,
    "large": runtime.large_model,
}

if unknown := set(sys.argv[1:]) - ALL.keys():
    sys.exit(f"no benchmark {', '.join(unknown)}; choose from {', '.join(ALL)}")
for name in sys.argv[1:] or ALL:
    ALL[name]()
