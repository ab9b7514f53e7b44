"""Compare the model with the real loaders and the real ldconfig.

python -m tests.loader.agreement graphs [SYSTEM|ROOT...] [--count N] [--first SEED] [--keep DIR]
python -m tests.loader.agreement programs IMAGE...
python -m tests.loader.agreement caches IMAGE...
"""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from imagelint.loader.loader import Loader
from sample_images.build import ensure
from tests.loader import judge
from tests.loader.random_graphs import Graph
from tests.support.real_loader import replay


def check_graph(system, root, seed, reached):
    """Return how the model differs from the real tools on one graph, and count what the graph reached."""
    graph = Graph(system, root, seed)
    if graph.has_cache:
        result, difference = judge.ldconfig_difference(system, root, graph.first)
        if difference:
            return difference
        reached["ldconfig runs"] += 1
        reached["links changed by ldconfig"] += len(result.links) + len(result.removed_links)
        if seed % 2:  # the real loader must also accept our bytes
            (root / "etc/ld.so.cache").write_bytes(result.cache.to_bytes())
    graph.age()

    loader = Loader(judge.tree_of(root), judge.settings_here(graph.env, graph.cwd, system.is_arm))
    steps = judge.predict(loader, graph.program, graph.dlopen)
    real_steps = replay(root, graph.program, graph.env, graph.dlopen, graph.cwd)
    for position, step in enumerate(steps[: len(real_steps)]):
        reached[
            f"{'dlopen' if position else 'start'}: {step.failure.fault if step.failure else 'loads'}"
        ] += 1
        reached.update(f"found by {loaded.via}" for loaded in step.loaded)
        reached.update(f"deferred: {failure.fault}" for failure in step.deferred)
    difference = judge.difference(steps, real_steps)
    return difference and f"{difference}\n  {graph.program} in {graph.cwd}, {graph.env}, {graph.dlopen}"


def check_graphs(name, seeds, keep=None):
    system = judge.SYSTEMS.get(name) or judge.System.in_root(name)
    reached, differences = Counter(), []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as directory:
            root = Path(directory, "root").resolve()
            if difference := check_graph(system, root, seed, reached):
                differences.append(f"{name}, seed {seed}: {difference}")
                if keep:
                    shutil.move(root, Path(tempfile.mkdtemp(prefix=f"seed-{seed}-", dir=keep), "root"))
    return reached, differences


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("graphs", "programs", "caches"))
    parser.add_argument("names", nargs="*", help=f"sample images, or for graphs: {', '.join(judge.SYSTEMS)}")
    parser.add_argument("--count", type=int, default=1000, help="graphs for each system")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--keep", type=Path, help="a directory for the roots that differ")
    arguments = parser.parse_args()
    failed = False
    for name in arguments.names or (judge.SYSTEMS if arguments.what == "graphs" else ["hpc"]):
        reached, count = {}, arguments.count
        if arguments.what == "graphs":
            seeds = range(arguments.first, arguments.first + count)
            reached, differences = check_graphs(name, seeds, arguments.keep)
        elif arguments.what == "programs":
            count, differences = judge.program_differences(ensure(name) / "root")
        else:
            model, real = judge.caches_of_image(ensure(name) / "root")
            count, reached = 1, {"entries": len(real)}
            differences = list(filter(None, [judge.cache_difference(model, real)]))
        print(*differences, f"{name}: {count - len(differences)} of {count} {arguments.what} agree", sep="\n")
        print(*(f"  {number:6} {what}" for what, number in sorted(reached.items())), sep="\n", flush=True)
        failed |= bool(differences)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
