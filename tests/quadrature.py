"""An oracle for splines in regions, from SciPy's interpolation, Qhull and Gauss's rule."""

from itertools import pairwise, product

import numpy as np
import torch
from scipy.interpolate import CubicHermiteSpline
from scipy.optimize import linprog
from scipy.spatial import Delaunay, HalfspaceIntersection

from suchthat.distributions import Spline


def parameters(rows, components, dims, knots, low=-1.0):
    """Leaves for `Spline`. From a positive `low`, the density has no zeros."""
    shape = rows, components, dims, knots
    values = low + 2 * torch.rand(shape, dtype=torch.float64)
    slopes, logits = (torch.randn(x, dtype=torch.float64) for x in (shape, shape[:2]))
    return tuple(x.requires_grad_() for x in (values, slopes / 2, logits))


def random_spline(rows, components, bounds, knots, low=-1.0):
    return Spline(*parameters(rows, components, len(bounds[0]), knots, low), bounds)


def height(spline, points):
    """The unnormalised density at `[points, dims]`, as `[rows, points]`."""
    count, total = spline.values.shape[-1], spline.logits.softmax(-1)[..., None]
    identity = np.eye(2 * count)
    basis = CubicHermiteSpline(np.arange(count), identity[:count], identity[count:])
    for axis, (low, high) in enumerate(zip(*spline.bounds, strict=True)):
        x = (np.asarray(points)[:, axis] - float(low)) / float(high - low) * (count - 1)
        own = torch.cat([spline.values[:, :, axis], spline.slopes[:, :, axis]], -1)
        total = total * (own @ torch.from_numpy(basis(x)).T) ** 2
    return total.sum(1)


def gauss(count):
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def simplex_rule(dims, count):
    """Barycentric nodes, and weights that add up to the unit simplex's volume."""
    nodes, weights = (np.array([*product(x, repeat=dims)]) for x in gauss(count))
    running = np.c_[np.ones(len(nodes)), nodes.cumprod(1), np.zeros(len(nodes))]
    return -np.diff(running), weights.prod(1) * running[:, 1:-2].prod(1)


def corners(halves):
    """Those of the polytope where each row's a·x + b ≤ 0, if it has an interior."""
    normals, dims = halves[:, :-1], halves.shape[1] - 1
    lifted = np.c_[normals, np.linalg.norm(normals, axis=1)]
    best = linprog([0] * dims + [-1], lifted, -halves[:, -1], bounds=(None, None))
    if best.status or best.x[-1] < 1e-9:
        return None
    if dims == 1:
        ends = -halves[:, 1] / halves[:, 0]
        return np.array([[ends[halves[:, 0] < 0].max()], [ends[halves[:, 0] > 0].min()]])
    return HalfspaceIntersection(halves, best.x[:-1]).intersections


def rule(bounds, knots, polytopes):
    """Nodes and weights for a signed sum of polytopes, exact for a spline times a quadratic."""
    dims, nodes, weights = len(bounds[0]), [], []
    shares, sizes = simplex_rule(dims, 3 * dims + 2 + dims // 2)
    grids = (pairwise(np.linspace(*ends, knots)) for ends in zip(*bounds, strict=True))
    for cell, (sign, halves) in product(product(*grids), polytopes):
        low, high = np.transpose(cell)
        walls = np.r_[np.c_[-np.eye(dims), low], np.c_[np.eye(dims), -high]]
        if (points := corners(np.r_[walls, np.reshape(halves, (-1, dims + 1))])) is not None:
            for simplex in points[Delaunay(points).simplices] if dims > 1 else [points]:
                nodes.append(shares @ simplex)
                weights.append(sign * abs(np.linalg.det(simplex[1:] - simplex[0])) * sizes)
    return np.concatenate([np.empty((0, dims)), *nodes]), np.concatenate([[], *weights])


class Truth:
    """A spline's mass in a region, and its moments there."""

    def __init__(self, spline, nodes, weights):
        bounds = [end.tolist() for end in spline.bounds]
        box, sizes = rule(bounds, spline.values.shape[-1], [(1, [])])
        self.points, self.masses = (
            torch.from_numpy(nodes),
            height(spline, nodes) * torch.tensor(weights),
        )
        self.spline, self.mass = spline, self.masses.sum(1)
        self.log_prob = (self.mass / (height(spline, box) @ torch.from_numpy(sizes))).log()
        self.mean = self.expect(lambda y: y)
        self.variance = self.expect(torch.square) - self.mean**2

    @staticmethod
    def of(spline, polytopes):
        bounds = [end.tolist() for end in spline.bounds]
        return Truth(spline, *rule(bounds, spline.values.shape[-1], polytopes))

    def expect(self, function):
        return self.masses @ function(self.points) / self.mass[:, None]

    def log_density(self, points):
        return (height(self.spline, points) / self.mass[:, None]).log().T
