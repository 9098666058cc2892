"""Find the cheapest route across a picture of terrain, with an output that is always a path."""

import argparse

import matplotlib.pyplot as plt
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from torch import nn
from torch.distributions import Bernoulli
from torch.nn.functional import avg_pool2d, interpolate
from tqdm import trange

from suchthat import constraint
from suchthat.rules import simple_path

SIDE, PIXELS = 12, 4  # tiles along a map, and pixels along a tile
TILES = torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE))
TARGETS = TILES + torch.tensor([[0, 1], [1, 0], [1, 1]])[:, None]  # east, south and south-east
MOVE, START = torch.where((TARGETS < SIDE).all(2))
END = TARGETS[MOVE, START] @ torch.tensor([SIDE, 1])
EDGES = torch.stack([START, END], 1)
NUMBERS = {(a, b): i for i, (a, b) in enumerate(EDGES.tolist())}


@constraint
def is_route(y):
    return simple_path(y, EDGES, 0, SIDE**2 - 1, directed=True)


def terrain(count):
    """Pictures, and the edges of their cheapest routes. Deep water and high ground cost more."""
    heights = interpolate(torch.rand(count, 1, 5, 5), SIDE * PIXELS, mode="bicubic")
    colours = torch.from_numpy(plt.cm.terrain(heights[:, 0])[..., :3]).float().movedim(3, 1)
    costs = avg_pool2d(1 + 30 * (heights - 0.35) ** 2, PIXELS).flatten(1)
    routes = torch.zeros(count, len(EDGES))
    for route, cost in zip(routes, costs, strict=True):
        graph = csr_array((cost[END], (START, END)), shape=(SIDE**2, SIDE**2))
        before = dijkstra(graph, indices=0, return_predecessors=True)[1]
        tile = SIDE**2 - 1
        while tile:
            route[NUMBERS[before[tile], tile]], tile = 1, before[tile]
    return torch.normal(colours - 0.5, 0.03), routes


def draw(axis, picture, route, found):
    axis.imshow((picture.movedim(0, 2) + 0.5).clamp(0, 1), extent=(-0.5, SIDE - 0.5) * 2)
    for edges, colour, width in ((route, "white", 6), (found, "crimson", 2)):
        rows, columns = TILES[EDGES[edges == 1]].permute(2, 1, 0)
        axis.plot(columns, SIDE - 1 - rows, color=colour, lw=width, solid_capstyle="round")
    axis.axis("off")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    count, steps = (200, 120) if parser.parse_args().quick else (1000, 1000)
    torch.manual_seed(0)
    (pictures, routes), (held_out, best) = terrain(count), terrain(100)

    # The network scores each move from two tiles across. Only the constraint sees the whole map.
    net = nn.Sequential(nn.Conv2d(3, 16, PIXELS, PIXELS), nn.ReLU(), nn.Conv2d(16, 3, 3, padding=1))

    def predict(pictures):
        return is_route.condition(Bernoulli(logits=10 * net(pictures).flatten(2)[:, MOVE, START]))

    optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
    for _ in trange(steps, desc="Learning from routes"):
        batch = torch.randint(count, (32,))
        optimizer.zero_grad()
        (-predict(pictures[batch]).log_prob(routes[batch]).mean()).backward()
        optimizer.step()

    found = predict(held_out).mode
    print(f"Valid routes: {is_route.check(found).float().mean():.0%}")
    print(f"Moves of the cheapest routes found: {found[best == 1].mean():.0%}")
    print(f"Whole routes found: {(found == best).all(1).float().mean():.0%}")
    figure, axes = plt.subplots(2, 4, figsize=(8, 4.4), layout="constrained")
    figure.suptitle("Held-out maps: the cheapest route in white, and the prediction in red")
    for panel in zip(axes.flat, held_out, best, found, strict=False):
        draw(*panel)
    figure.savefig("terrain_paths.png")
    print("Saved terrain_paths.png")
