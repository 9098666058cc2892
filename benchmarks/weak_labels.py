"""Learning from label proportions, from the labels of bags, and from positives alone."""

from functools import partial

import torch
from data import Rows, adult, magic, mnist, musk, scaled
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import ParameterGrid, StratifiedKFold
from torch.nn.functional import binary_cross_entropy, binary_cross_entropy_with_logits, softplus
from training import describe, fit, header, mlp, over_seeds, parser, percent, row, spread

from suchthat.losses import label_proportion_loss, multiple_instance_loss, positive_unlabeled_loss


def scorer(*widths):
    """A network with one logit for each instance."""
    return mlp(*widths, 1).append(torch.nn.Flatten(-2))


def tuned(run, seeds, grid, *args):
    """The best setting, and its test figures. `run` returns a validation loss and a test figure."""
    runs = [(each, over_seeds(partial(run, **each), seeds, *args)) for each in ParameterGrid(grid)]
    setting, (_, figures) = min(runs, key=lambda pair: sum(pair[1][0]))
    return setting, figures


# Label proportions

SIZES = (8, 32, 128, 512)


def proportion_cross_entropy(logits, proportions):
    return binary_cross_entropy(logits.sigmoid().mean(-1), proportions)


def make_bags(rows, size, instances=8192):
    """Bags with uniformly random proportions. A row recurs only once its class has run out."""
    labels = torch.arange(size) < torch.randint(size + 1, (instances // size, 1))
    x = torch.empty(*labels.shape, rows.x.shape[1])
    for label in (False, True):
        pool, places = rows.x[rows.y == label], labels == label
        x[places] = pool[torch.randperm(len(pool))[torch.arange(places.sum()) % len(pool)]]
    return Rows(x, labels.float().mean(1))


def from_proportions(criterion, data, size, lr):
    """Training and validation see proportions only. The test figure is the AUC of instances."""
    train, valid = make_bags(data.train, size), make_bags(data.valid, size)
    net = scorer(data.train.x.shape[1], 64, 64)
    least = fit(
        net,
        lambda batch: criterion(net(train.x[batch]), train.y[batch]),
        len(train.y),
        batch=1024 // size,
        epochs=40,
        lr=lr,
        validate=lambda: criterion(net(valid.x), valid.y),
    )
    return least, roc_auc_score(data.test.y, net(data.test.x).detach())


def proportions(seeds):
    criteria = {"Count": label_proportion_loss, "Cross-entropy": proportion_cross_entropy}
    grid = {"lr": [3e-3, 2e-2]}
    header("Test AUC", "Loss", *(f"Bags of {size}" for size in SIZES))
    for title, data in {"Adult": adult(), "MAGIC": magic()}.items():
        for name, criterion in criteria.items():
            runs = [tuned(from_proportions, seeds, grid, criterion, data, size) for size in SIZES]
            row(title, name, *(spread(auc, 3) for _, auc in runs))


# Labels of bags


def max_pooling_loss(logits, labels, index):
    top = torch.zeros_like(labels).scatter_reduce(0, index, logits, "amax", include_self=False)
    return binary_cross_entropy_with_logits(top, labels)


def cross_validate(criterion, x, index, labels):
    """The accuracy of bags over ten folds. A bag is called by the label with the lower loss."""
    correct = torch.empty(len(labels), dtype=torch.bool)
    folds = StratifiedKFold(10, shuffle=True, random_state=torch.initial_seed())
    for train, test in folds.split(labels, labels):
        inside = torch.isin(index, torch.from_numpy(train))
        features = scaled(x, x[inside])
        net = fit_bags(criterion, features[inside], index[inside], labels[train])
        logits = net(features).detach()
        for bag in test:
            own, label = logits[index == bag], labels[bag, None]
            group = torch.zeros(len(own), dtype=torch.long)
            correct[bag] = criterion(own, label, index=group) < criterion(
                own, 1 - label, index=group
            )
    return [percent(correct)]


def fit_bags(criterion, x, index, labels):
    net, index = scorer(x.shape[1], 64, 64), index.unique(return_inverse=True)[1]
    fit(net, lambda _: criterion(net(x), labels, index=index), 1, batch=1, epochs=100, lr=3e-3)
    return net


def bags(seeds):
    header("MUSK1", "Accuracy of bags, %")
    for name, criterion in {"Count": multiple_instance_loss, "Max": max_pooling_loss}.items():
        row(name, *map(spread, over_seeds(cross_validate, seeds, criterion, *musk())))


# Positives alone


def non_negative_risk(positive, unlabeled, prior):
    """nnPU (Kiryo et al., 2017): the sigmoid loss, climbing back where the risk goes negative."""
    negative = unlabeled.sigmoid().mean() - prior * positive.sigmoid().mean()
    return prior * (-positive).sigmoid().mean() + negative if negative >= 0 else -negative


def unlabeled_as_negative(positive, unlabeled, prior):
    """Weighted so that, with enough data, a logit of zero is the right threshold."""
    return 2 * prior * softplus(-positive).mean() + softplus(unlabeled).mean()


def from_positives(criterion, data, lr, **options):
    """Digits below 5 are positive. All training images are unlabelled, and 500 also labelled."""
    x, net = data.train.x, scorer(784, 128)
    pool = x[data.train.y < 5]
    positives, prior = pool[torch.randperm(len(pool))[:500]], len(pool) / len(x)

    def loss(batch):
        known = positives[torch.randint(len(positives), (50,))]
        return criterion(net(known), net(x[batch]), prior, **options)

    def error(rows):
        return percent((net(rows.x) > 0) != (rows.y < 5))

    least = fit(net, loss, len(x), batch=200, epochs=30, lr=lr, validate=lambda: error(data.valid))
    return least, 100 - error(data.test)


def positives(seeds):
    criteria = {
        "Count, defaults": (positive_unlabeled_loss, {}),
        "Count, distribution": (positive_unlabeled_loss, {"weight": [0.1, 0.02]}),
        "Count, expected count": (
            partial(positive_unlabeled_loss, match="count"),
            {"weight": [0.02, 0.005]},
        ),
        "nnPU": (non_negative_risk, {}),
        "Unlabelled as negative": (unlabeled_as_negative, {}),
    }
    data, rates = mnist(), {"lr": [1e-3, 3e-3, 1e-2]}
    header("MNIST", "Setting", "Test accuracy, %")
    for name, (criterion, grid) in criteria.items():
        setting, accuracy = tuned(from_positives, seeds, rates | grid, criterion, data)
        row(name, describe(setting), spread(accuracy))


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (proportions, bags, positives)}
    arguments = parser(__doc__)
    arguments.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    options = arguments.parse_args()
    for task in options.tasks:
        tasks[task](options.seeds)
