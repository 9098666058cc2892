"""From whatever a user passes as a model to a `Model`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch
from scipy.special import expit, softmax
from torch import Tensor, nn

from ...errors import UnsupportedError
from ...plan import Array
from ..columns import Columns
from ..distribution import World
from . import boosters, scikit
from .features import Features, encoded_numbers, inputs_of, probe, select
from .form import Exact, Function, Model
from .linear import Linear
from .regression import RegressionCircuit

_CHECKED_ROWS = 64
_PREDICTING = ("predict", "predict_proba", "predict_log_proba", "decision_function")
_PROBABLE = (  # the objectives for which a booster predicts probabilities
    *("binary:logistic", "reg:logistic", "multi:softprob"),
    *("binary", "cross_entropy", "multiclass", "multiclassova"),
)


def read(model: Any, world: World, probability: bool) -> Model:
    """The model's margins, or if `probability` its classes' probabilities."""
    columns = world.columns
    if hasattr(model, "fit") or _library(model):
        return _estimator(model, world, probability)
    if isinstance(model, RegressionCircuit):
        model.over(columns)
        read = Model(model.scored, lambda: model.scored, threshold=0.0)
    elif isinstance(model, boosters.TreeDump):
        forest = model.over(columns)
        read = Model(forest, lambda: forest, threshold=0.0)
    elif getattr(model, "__name__", "") in _PREDICTING and hasattr(model, "__self__"):
        inputs = _inputs(model.__self__, columns)[1]
        read = Model(
            lambda x: _matrix(model(inputs(x)), x), partial(_refuse, model, "it is a method")
        )
    elif callable(model):
        read = _function(model, world)
    else:
        raise UnsupportedError(
            f"Cannot use a {type(model).__name__} as a model. Pass a fitted model of scikit-learn, "
            "XGBoost or LightGBM, a PyTorch module, or a function of a [rows, columns] tensor."
        )
    return _squashed(model, read) if probability else read


def _library(model: Any) -> str | None:
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    return next((name for name in ("xgboost", "lightgbm", "sklearn") if name in packages), None)


def _refuse(model: Any, reason: object) -> NoReturn:
    name = getattr(model, "__name__", type(model).__name__)
    raise UnsupportedError(
        f"There is no exact expectation for {name}: {reason}. Ask for method='sample', which "
        "takes any model and gives a standard error."
    ) from None


def _matrix(outputs: Any, x: Array) -> Array:
    if isinstance(outputs, Tensor):
        outputs = outputs.detach().to("cpu", torch.float64).numpy()
    outputs = np.asarray(outputs)
    if outputs.shape[:1] != x.shape[:1] or outputs.ndim > 2 or outputs.dtype.kind not in "biuf":
        raise ValueError(
            f"The model must return numbers, [rows] or [rows, outputs], but for {len(x)} rows it "
            f"gave shape {outputs.shape} of {outputs.dtype}."
        )
    return outputs.reshape(len(x), -1).astype(np.float64)


def _squashed(model: Any, margins: Model) -> Model:
    def function(x: Array) -> Array:
        logits = margins.function(x)
        return expit(logits) if logits.shape[1] == 1 else softmax(logits, 1)

    return Model(function, partial(_refuse, model, _CURVED), margins.flat, 0.5, margins.classes)


_CURVED = "its probabilities are a sigmoid or a softmax of its margins"


def _examples(world: World) -> Array:
    return world._draw(_CHECKED_ROWS, np.random.default_rng(0))[0]


def _function(model: Callable[[Tensor], Any], world: World) -> Model:
    parameters = model.parameters() if isinstance(model, nn.Module) else ()
    like = next((p for p in parameters if p.is_floating_point()), torch.empty(0))
    layers = list(model) if type(model) is nn.Sequential else [model]
    chosen = select(world.columns, None, getattr(layers[0], "in_features", None))

    @torch.no_grad()
    def run(x: Array) -> Any:
        return model(torch.from_numpy(x).to(like, copy=True))

    def function(x: Array) -> Array:
        return _matrix(run(x), x)

    def exact() -> Exact:
        form = Linear(Features(world.columns, chosen), np.eye(len(chosen)), np.zeros(len(chosen)))
        for layer in layers:
            if type(layer) is not nn.Linear:
                _refuse(model, "it is not made of nn.Linear layers alone")
            weight = layer.weight.detach().to("cpu", torch.float64).numpy().T
            bias = (
                np.zeros(weight.shape[1]) if layer.bias is None else np.array(layer.bias.tolist())
            )
            form = form.mapped(weight, bias)
        return _anchored(model, form, function, world, shifts=False)

    flat = np.ndim(run(_examples(world)[:2])) == 1
    return Model(function, exact, flat, 0.0 if type(layers[-1]) is nn.Linear else None)


def _inputs(model: Any, columns: Columns) -> tuple[Array, Callable[[Array], Any]]:
    """The columns that an estimator takes, and what makes its table of them."""
    library = _library(model)
    if type(model).__name__ != "Booster":
        names, count = (getattr(model, n, None) for n in ("feature_names_in_", "n_features_in_"))
    elif library == "xgboost":
        names, count = model.feature_names, model.num_features()
    else:
        names, count = model.feature_name(), model.num_feature()
    if library == "lightgbm" and names is not None and names[0] == "Column_0":
        names = None
    chosen = select(columns, names, count)
    labels = hasattr(model, "steps") or bool(
        getattr(getattr(model, "booster_", model), "pandas_categorical", None)
    )
    return chosen, inputs_of(columns, chosen, names, labels)


def _estimator(model: Any, world: World, probability: bool) -> Model:
    model, columns = getattr(model, "best_estimator_", model), world.columns
    if hasattr(model, "fit") and _library(model):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(model)
    chosen, inputs = _inputs(model, columns)
    last = model[-1] if hasattr(model, "steps") else model
    before = model[:-1] if len(getattr(model, "steps", ())) > 1 else None
    library, classes = _library(last), getattr(last, "classes_", None)
    predict, curved = _predictor(last, library, probability)

    def table(x: Array) -> Any:
        return inputs(x) if before is None else before.transform(inputs(x))

    def function(x: Array) -> Array:
        return _matrix(predict(table(x)), x)

    def exact() -> Exact:
        try:
            if curved or not library:
                raise UnsupportedError(_CURVED if curved else "its kind is unknown")
            features = _features(columns, chosen, before, last, table)
            if library == "sklearn":
                form = scikit.read(last, features)
            elif hasattr(transformed := before and table(_examples(world)), "toarray"):
                raise UnsupportedError(
                    f"it is fed a {type(transformed).__name__}, so set sparse_threshold=0"
                )
            elif library == "xgboost":
                form = boosters.read_xgboost(last, features)
            else:
                form = boosters.read_lightgbm(last, features)
        except UnsupportedError as error:
            _refuse(last, error)
        return _anchored(last, form, function, world, shifts=True)

    objective = str(getattr(last, "params", {}).get("objective")) if library == "lightgbm" else ""
    if library == "xgboost" and hasattr(last, "save_config"):
        objective = "binary" * ('"binary:' in last.save_config())
    decides = classes is not None or objective == "binary"
    return Model(function, exact, True, (0.5 * probability) if decides else None, classes)


def _predictor(model: Any, library: str | None, probability: bool) -> tuple[Any, bool]:
    """What gives an estimator's outputs, and whether they are curved in a sum."""
    native = type(model).__name__ == "Booster"
    if probability and native and (objective := boosters.objective(model)) not in _PROBABLE:
        raise ValueError(f"The objective {objective} gives no probabilities. Leave out output=.")
    if probability and not native and not hasattr(model, "predict_proba"):
        raise ValueError(f"A {type(model).__name__} has no probabilities. Leave out output=.")
    if library == "xgboost" and native:
        return partial(
            model.inplace_predict, predict_type="value" if probability else "margin"
        ), probability
    if probability:
        has_margins = library != "sklearn" or hasattr(model, "decision_function")
        return model.predict if native else model.predict_proba, has_margins
    if library == "xgboost":
        return partial(model.predict, output_margin=True), False
    if library == "lightgbm":
        share = boosters.lightgbm_share(model)
        return lambda x: share * model.predict(x, raw_score=True), False
    names = ("decision_function", "predict_proba", "predict")
    if not (found := [getattr(model, name) for name in names if hasattr(model, name)]):
        raise UnsupportedError(f"A {type(model).__name__} has no predict method.")
    return found[0], False


def _features(
    columns: Columns, chosen: Array, before: Any, last: Any, table: Callable[[Array], Any]
) -> Features:
    encoder = getattr(last, "_preprocessor", None)  # of histogram boosting
    if before is None and encoder is None:
        return Features(columns, chosen)
    numbers = encoded_numbers(before)
    if encoder is not None:
        numbers += encoded_numbers(encoder.named_transformers_["encoder"])

    def of(x: Array) -> Array:
        made = table(x) if encoder is None else encoder.transform(table(x))
        return made.toarray() if hasattr(made, "toarray") else np.asarray(made)

    try:
        return probe(columns, of, numbers)
    except ValueError as error:
        raise UnsupportedError(
            f"it fails on the world's values ({error!s:.200}). A column that it encodes must be "
            "categorical in the world, with no other categories"
        ) from None


def _anchored(model: Any, form: Exact, function: Function, world: World, shifts: bool) -> Exact:
    """The form with the model's own constant, after checking that the two agree on some rows."""
    x = _examples(world)
    expected, found = function(x), form(x)
    if expected.shape == found.shape:
        gaps = expected - found
        offset = np.median(gaps, 0) * shifts
        if abs(gaps - offset).max() <= 1e-4 * max(abs(expected).max(), abs(found).max()):
            return form.mapped(np.eye(len(offset)), offset)
    _refuse(model, "its predictions are not those of its weights or trees")
