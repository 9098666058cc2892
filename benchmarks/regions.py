"""PAL and weighted model integration: steps, samples, modes, many dimensions and the WMI set."""

import json
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import shapely
import torch
from gaussian_mixtures import Mixture, PlainMixture
from harness import data_folder, extra_megabytes, milliseconds
from scipy.spatial.transform import Rotation
from training import header, row

import suchthat
from suchthat.nn import PAL
from suchthat.rules import inside

torch.set_num_threads(1)

FEATURES = 64
CLOCK = time.process_time if "--cpu-time" in sys.argv else time.perf_counter


def timed(*steps, seconds=0.15):
    return milliseconds(*steps, seconds=seconds, clock=CLOCK)


def scene():
    geometry = shapely.from_geojson((data_folder("drone") / "scene12.geojson").read_text())
    return geometry, (geometry.bounds[:2], geometry.bounds[2:])


def cluttered(geometry):
    """The same, with small obstacles until it has ten times the vertices."""
    generator, wanted = np.random.default_rng(0), 10 * shapely.get_num_coordinates(geometry)
    while shapely.get_num_coordinates(geometry) < wanted:
        centre = generator.uniform(geometry.bounds[:2], geometry.bounds[2:])
        geometry -= shapely.MultiPoint(centre + generator.normal(0, 15, (9, 2))).convex_hull
    return geometry


def pal(predicate, bounds, **options):
    """With the weights of a layer that has learnt something, so that densities have peaks."""
    layer = PAL(FEATURES, predicate, bounds, **options)
    with torch.no_grad():
        layer.linear.weight *= 30
    return layer


def on_map(geometry, bounds):
    return pal(lambda y: inside(y, geometry), bounds)


def step(layer, rows, *observed, targets=None):
    features = torch.randn(rows, FEATURES)
    targets = layer(features, *observed).sample() if targets is None else targets
    return lambda: layer(features, *observed).log_prob(targets).mean().backward()


def first_call(layer):
    start = CLOCK()
    layer(torch.zeros(1, FEATURES))
    return 1e3 * (CLOCK() - start)


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def step_memory(rows):
    layer = on_map(*scene())
    targets = layer(torch.randn(1, FEATURES)).sample((rows,))[:, 0]
    step(layer, 1)()
    return extra_megabytes(step(layer, rows, targets=targets))


def drone():
    geometry, bounds = scene()
    plain, busy = on_map(geometry, bounds), on_map(cluttered(geometry), bounds)
    plain(torch.zeros(1, FEATURES))
    moved = (shapely.transform(geometry, lambda x, i=i: x + i / 8) for i in range(1, 8))
    header("Scene 12", "ms")
    row("Compile", f"{statistics.median(first_call(on_map(x, bounds)) for x in moved):.0f}")
    row("Compile, 10x the vertices", f"{first_call(busy):.0f}")
    one, many, batch = (torch.randn(rows, FEATURES) for rows in (1, 1000, 128))
    with torch.no_grad():
        queries = {
            "1,000 samples of one row": lambda: plain(one).sample((1000,)),
            "One sample of each of 1,000 rows": lambda: plain(many).sample(),
            "128 means": lambda: plain(batch).mean,
            "128 modes": lambda: plain(batch).mode,
        }
        for name, taken in zip(queries, timed(*queries.values()), strict=True):
            row(name, f"{taken:.1f}")
    header(
        "Batch",
        "PAL, ms",
        "10x the vertices",
        "100 Gaussians",
        "Ratio",
        "By hand",
        "Ratio",
        "PAL, MB",
    )
    for rows in (1, 128, 1024):
        points = torch.randn(rows, 2)
        peers = (
            step(kind(FEATURES, 2, 100), rows, targets=points) for kind in (Mixture, PlainMixture)
        )
        ours, more, *others = timed(step(plain, rows), step(busy, rows), *peers)
        ratios = (cell for other in others for cell in (f"{other:.1f}", f"{other / ours:.1f}x"))
        row(rows, f"{ours:.1f}", f"{more:.1f}", *ratios, f"{in_new_process(step_memory, rows):.0f}")


def per_row():
    geometry, bounds = scene()
    forms = {
        "The map alone": lambda y, at: inside(y, geometry),
        "and a box around a point": lambda y, at: inside(y, geometry) and (y - at).abs() <= 200,
        "A disc around a point": lambda y, at: (y - at).norm() <= 200,
        "and the map": lambda y, at: (y - at).norm() <= 200 and inside(y, geometry),
    }
    header("Observed for each of 128 rows", "Step, ms", "With a gradient for the point")
    q = on_map(geometry, bounds)(torch.zeros(1, FEATURES))
    for name, predicate in forms.items():
        layer, taken = pal(predicate, bounds), []
        for rows, needed in ((1, True), (128, False), (128, True)):
            points = q.sample((rows,))[:, 0]
            run, start = (
                step(layer, rows, points.clone().requires_grad_(needed), targets=points),
                CLOCK(),
            )
            run()
            taken.append(f"{1e3 * (CLOCK() - start):.0f}")
        row(name, *taken[1:])


def chain_step(dims):
    return step(
        pal(lambda y: y[:-1] <= y[1:], ([0] * dims, 1)), 16, targets=torch.linspace(0.1, 0.9, dims)
    )


def chain_memory(dims):
    chain_step(3)()
    return extra_megabytes(chain_step(dims))


def chains():
    header("Ordered coordinates, batch 16", "Step, ms", "Growth", "MB", "The square's growth")
    sizes = 5, 10, 20, 50
    taken = timed(*map(chain_step, sizes))
    for dims, own in zip(sizes, taken, strict=True):
        memory = in_new_process(chain_memory, dims)
        row(dims, f"{own:.0f}", f"{own / taken[0]:.0f}x", f"{memory:.0f}", f"{dims**2 // 25}x")


def solids():
    header("10 obstacles in 3-D", "Compile, s", "Batch", "PAL, ms", "100 Gaussians", "Ratio")
    generator = np.random.default_rng(0)
    centres, sizes = (
        torch.tensor(generator.uniform(*x, (10, 3))) for x in ((0.1, 0.9), (0.05, 0.15))
    )
    upright, turned = torch.eye(3).expand(10, 3, 3), Rotation.random(10, generator).as_matrix()
    for name, axes in (("Upright boxes", upright), ("Turned boxes", torch.tensor(turned))):

        def clear(y, axes=axes):
            return ((axes.double() @ (y - centres)[..., None])[..., 0].abs() > sizes).any(1)

        first_call(pal(lambda y: y.sum() <= 1, ([0] * 3, 1), knots=3))
        layer = pal(clear, ([0] * 3, 1))
        seconds = first_call(layer) / 1e3
        for rows in (128, 1024):
            peer = step(Mixture(FEATURES, 3, 100), rows, targets=torch.randn(rows, 3))
            ours, theirs = timed(step(layer, rows), peer)
            row(
                name,
                f"{seconds:.1f}",
                rows,
                f"{ours:.1f}",
                f"{theirs:.1f}",
                f"{theirs / ours:.1f}x",
            )


def integrals():
    folder = data_folder("wmi")
    header("Problem", "Floats, ms", "Exact, ms", "wmpy with LattE, s", "Ratio")
    suchthat.integrate(folder / "triangle.smt2")
    for name, expected in sorted(json.loads((folder / "expected.json").read_text()).items()):
        if name.startswith("random") and (expected["float"] or "6d" in name):
            taken = []
            for exact in (False, True):
                start = CLOCK()
                suchthat.integrate(folder / name, exact=exact)
                taken.append(CLOCK() - start)
            peer = expected.get("wmpy_latte_cpu_seconds")
            ratio = f"{peer / taken[0]:.0f}x" if peer else ""
            row(name, *(f"{1e3 * x:,.0f}" for x in taken), peer or "over 45", ratio)


if __name__ == "__main__":
    torch.manual_seed(0)
    for table in (drone, per_row, chains, solids, integrals):
        if table.__name__ in sys.argv or not any(word.isidentifier() for word in sys.argv[1:]):
            table()
