"""A teacher's step beside `condition` with `marginals`, on the same rule and batch."""

from statistics import geometric_mean

import torch
from harness import milliseconds
from torch.distributions import Bernoulli, Categorical

from suchthat import constraint, rules
from suchthat.teach import Bound, Labels, Rule, student_loss, teacher

TREE = [(child, (child - 1) // 3) for child in range(1, 500)]
adds_up = constraint(lambda y, total: y.sum() == total)
RULES = {
    "2 digits add up": (Categorical, (2, 10), adds_up, 9),
    "20 digits add up": (Categorical, (20, 10), adds_up, 90),
    "8 classes differ": (Categorical, (8, 8), constraint(lambda y: rules.all_different(y)), None),
    "A tree of 500 labels": (
        Bernoulli,
        (500,),
        constraint(lambda y: rules.hierarchy(y, TREE)),
        None,
    ),
    "5 of 20 bits": (Bernoulli, (20,), adds_up, 5),
    "100 of 1,000 bits": (Bernoulli, (1000,), adds_up, 100),
}


def steps(kind, shape, rule, total, batch):
    """The baseline, then the steps to compare with it."""
    logits = torch.randn(batch, *shape, requires_grad=True)
    p, scores = kind(logits=logits), torch.randn(batch, *shape)
    observed = () if total is None else (torch.full((batch,), total),)
    hard, soft = Rule(rule, *observed), Rule(rule, *observed, weight=2.0)
    values = rule.condition(p, *observed).sample()
    labels = Labels(values, known=torch.rand(values.shape) < 0.2)
    feature = torch.randn(shape)
    mean = (teacher(p, hard).marginals * feature).sum().item() / batch
    return {
        "`condition`, ms": lambda: rule.condition(p, *observed).marginals,
        "Rule": lambda: teacher(p, hard).marginals,
        "Rule, scores, alpha, beta": lambda: teacher(p, scores, hard, alpha=0.5, beta=2).marginals,
        "Soft rule": lambda: teacher(p, soft).marginals,
        "Rule, some labels": lambda: teacher(p, labels, hard).marginals,
        "Rule, `student_loss`": lambda: student_loss(teacher(p, hard), p),
        "Rule, alpha = 0": lambda: teacher(p, hard, alpha=0).marginals,
        "Rule, a bound": lambda: teacher(p, hard, Bound(feature, at_least=mean + 0.5)).marginals,
    }


def two_rules(batch):
    """How many times slower two rules are than `condition` on one that says both."""
    p, totals = Categorical(logits=torch.randn(batch, 6, 10)), torch.full((batch,), 27)
    rising = constraint(lambda y: y[:-1] <= y[1:])
    both = constraint(lambda y, total: y.sum() == total and (y[:-1] <= y[1:]).all())
    baseline, ours = milliseconds(
        lambda: both.condition(p, totals).marginals,
        lambda: teacher(p, Rule(adds_up, totals), rising).marginals,
    )
    return ours / baseline


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    table = []
    for name, case in RULES.items():
        for batch in (1, 256):
            timed = steps(*case, batch)
            if not table:
                print(f"| Rule | Batch | {' | '.join(timed)} |\n{'|---' * (len(timed) + 2)}|")
            baseline, *others = milliseconds(*timed.values(), seconds=0.04)
            table.append([time / baseline for time in others])
            ratios = " | ".join(f"{ratio:.1f}" for ratio in table[-1])
            print(f"| {name} | {batch} | {baseline:.3g} | {ratios} |", flush=True)
    means = " | ".join(f"{geometric_mean(column):.1f}" for column in zip(*table, strict=True))
    print(f"| Geometric mean | | | {means} |")
    print(f"Two rules: {two_rules(1):.1f} at batch 1, and {two_rules(256):.1f} at batch 256")
