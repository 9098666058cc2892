"""Learning from data, rewards, models and rules in one objective (Hu and Xing, arXiv:2108.07783).

    L(q, θ) = -alpha H(q) - beta E_q[log p_θ] - E_q[f]

The experience f scores each outcome. A teacher q minimises L, and the student p_θ imitates it.
"""

from .distribution import Teacher
from .experience import Bound, Labels, Rewards, Rule
from .steps import objective, student_loss, teacher
from .training import Multiplier, project_
from .variational import variational_objective

__all__ = [
    "Bound",
    "Labels",
    "Multiplier",
    "Rewards",
    "Rule",
    "Teacher",
    "objective",
    "project_",
    "student_loss",
    "teacher",
    "variational_objective",
]
