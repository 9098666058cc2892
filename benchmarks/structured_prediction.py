"""Structured prediction with a constraint, as a loss and as a layer, beside the plain network."""

import torch
from structured import genes, grid, relations, roles, sudoku, terrain
from structured.methods import compare
from training import parser

TASKS = {
    "grid": grid.any_edges,
    "grid-removed": grid.remaining_edges,
    "terrain": terrain.task,
    "sudoku": sudoku.task,
    "scierc-10": lambda: relations.task(labels=10),
    "scierc-25": lambda: relations.task(labels=25),
    "srl": roles.task,
    "funcat": genes.funcat,
    "go": genes.ontology,
}

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    options = arguments.parse_args()
    torch.set_flush_denormal(True)  # confident networks have tiny gradients, which slow a CPU
    for name in options.tasks:
        compare(TASKS[name](), options.seeds)
